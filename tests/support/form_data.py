"""Building the data that a browser posts from a form."""

from html.parser import HTMLParser

from django.utils.datastructures import MultiValueDict

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.experiment_file import dump_experiment
from apps.plan_builder.equations.forms import EquationForm
from apps.tasks.forms import TaskForm

REFERENCE_CSV_BYTES = ("x,u\n" + "".join(f"{i / 999},{i / 999}\n" for i in range(1000))).encode()


def extract_post_data(form):
    values = {field.name: field.value() for field in form}
    return {name: value for name, value in values.items() if value is not None and value is not False}


def build_post_data(spec_data, **overrides):
    return (
        extract_post_data(EquationForm(spec_data=dump_experiment(validate_experiment(spec_data)))) | overrides
    )


def build_task_post_data(task, **overrides):
    return {name: value for name, value in (TaskForm.from_task(task).data | overrides).items() if value}


def parse_loaded_values(response):
    return EquationForm(MultiValueDict(response.json()["values"])).build_spec()


class FormControlParser(HTMLParser):
    """Collects the values that a browser would submit from the form in `response`."""

    def __init__(self, response):
        super().__init__()
        self.values, self.open_control = {}, None
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        attribute_values = dict(attributes)
        if tag in ("select", "textarea"):
            self.open_control = tag, attribute_values.get("name")
        elif tag == "option" and "selected" in attribute_values:
            self.values[self.open_control[1]] = [attribute_values["value"]]
        elif "checked" in attribute_values or (
            tag == "input" and attribute_values.get("type") not in ("radio", "checkbox", "file")
        ):
            self.values.setdefault(attribute_values.get("name", ""), []).append(
                attribute_values.get("value", "")
            )

    def handle_data(self, data):
        if self.open_control and self.open_control[0] == "textarea":
            self.values[self.open_control[1]] = [data]

    def handle_endtag(self, tag):
        self.open_control = None if tag in ("select", "textarea") else self.open_control
