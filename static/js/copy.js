// A button with data-copy copies the input that it names.

document.addEventListener("click", async ({ target: button }) => {
  const input = document.getElementById(button.dataset.copy);
  if (!input) return;
  input.select();
  try {
    await navigator.clipboard.writeText(input.value);
    button.textContent = "Copied";
  } catch {
    // Browsers withhold the clipboard from pages served over plain HTTP.
    button.textContent = "Selected: press Ctrl+C";
  }
});
