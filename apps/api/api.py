from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI, Swagger
from ninja.errors import ValidationError

from apps import __version__
from apps.api import experiments, predictions, records
from apps.api.auth import BrowserSessionAuth, PersonalTokenAuth, require_token_or_session
from apps.engine.spec.base import InputValidationError

api = NinjaAPI(
    title="pinnweb",
    version=__version__,
    description="Send a [personal token](/api/tokens/) as `Authorization: Bearer TOKEN`.",
    auth=[PersonalTokenAuth(), BrowserSessionAuth()],
    docs=Swagger({"validatorUrl": None}),
    docs_decorator=require_token_or_session,
    urls_namespace="api-v1",
)
for router in (experiments.router, records.router, predictions.router):
    api.add_router("", router)


@api.exception_handler(InputValidationError)
def handle_input_validation_error(request: HttpRequest, error: InputValidationError) -> HttpResponse:
    return api.create_response(request, {"detail": str(error), "faults": error.faults}, status=422)


@api.exception_handler(RequestDataTooBig)
def handle_oversized_request(request: HttpRequest, _: RequestDataTooBig) -> HttpResponse:
    message = f"A JSON body may hold at most {settings.DATA_UPLOAD_MAX_MEMORY_SIZE:,} bytes."
    return api.create_response(request, {"detail": message}, status=400)


@api.exception_handler(ValidationError)
def handle_schema_validation_error(request: HttpRequest, error: ValidationError) -> HttpResponse:
    """Convert Ninja's `error` to the body that every 422 response has."""
    messages = {
        ".".join(map(str, field_error["loc"][2:] or field_error["loc"][1:])): field_error["msg"]
        for field_error in error.errors
    }
    return handle_input_validation_error(request, InputValidationError(messages))
