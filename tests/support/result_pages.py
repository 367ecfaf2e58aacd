"""Tasks for result pages, and parsers of their tables and figures."""

import html
import re

from django.urls import reverse

OVERFLOWING_TASK = {
    "domain": {"x": [0, 1]},
    "equation": "u_xx = exp(u^2)",
    "conditions": [{"on": "boundary", "equation": "u = 0"}],
}


def build_exact_task(exact, domain, **task_keys):
    faces = ["boundary", *["t = 0"] * ("t" in domain)]
    return {
        "domain": domain,
        "equation": "u_t = lap(u) + f" if "t" in domain else "lap(u) = f",
        "exact": exact,
        "conditions": [{"on": face, "equation": "u = exact"} for face in faces],
        **task_keys,
    }


def fetch_figure(client, experiment, name, **query):
    return client.get(reverse("results:figure", args=[experiment.pk, name]), query).json()


def list_figure_names(page_html):
    return re.findall(r'data-figure="/experiments/\d+/figures/([\w-]+)/', page_html)


def extract_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def parse_table(page_html, table_id):
    """Return the text of each cell of the table `table_id`, row by row, with the heading rows."""
    table = re.search(f'<table id="{table_id}".*?</table>', page_html, re.S)[0]
    rows = re.findall(r"<tr\b.*?</tr>", table, re.S)
    return [list(map(extract_text, re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.S))) for row in rows]


def parse_methods_table(page_html):
    """Return the methods table's cells by method title and column heading."""
    headings, *rows = parse_table(page_html, "methods")
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def extract_headline(page_html):
    """Return the text of the conclusion's card."""
    return extract_text(re.search(r'aria-label="Conclusion">(.*?)</section>', page_html, re.S)[1])


def store_result(experiment, result):
    """Replace the stored result. Figures cache an experiment, so call this before requesting one."""
    experiment.outcome.report = result.model_dump(mode="json")
    experiment.outcome.save()
