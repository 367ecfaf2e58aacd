// Typesets the LaTeX inside each [data-tex] element; data-tex="display" sets it on a line of its own.

htmx.onLoad(() => {
  for (const element of document.querySelectorAll("[data-tex]:not(:has(.katex, .katex-error))")) {
    katex.render(element.textContent, element, { displayMode: element.dataset.tex === "display", throwOnError: false });
  }
});
