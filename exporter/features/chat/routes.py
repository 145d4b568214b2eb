"""POST /api/v1/chat, the webhook through which Alertmanager reaches a chat bot."""

from functools import partial

from aiohttp import web

from exporter.config.owners import ChatBot, collect_chat_bots
from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.features.chat.notifications import ChatNotification, parse_notifications
from exporter.features.chat.relay import UNKNOWN_BOT_NAME, ChatRelay
from exporter.features.chat.vendors import DeliveryFailure
from exporter.web.bodies import make_json_response, parse_body, read_body
from exporter.web.context import CONTEXT
from exporter.web.errors import make_http_error
from exporter.web.routing import Route

# Bounds the relay's memory, because it retains an alert's labels and links after the response.
_MAX_RETAINED_LENGTH = 8000
_UNKNOWN_BOT_FAILURE = DeliveryFailure(
    "no such robot in the config; run `payrate generate`, then reload payrate and Alertmanager", is_retryable=False
)
_INVALID_BODY_FAILURE = DeliveryFailure("the body is not Alertmanager's webhook", is_retryable=False)


def build_chat_routes(relay: ChatRelay) -> list[Route]:
    return [Route("POST", "/api/v1/chat", "send", partial(_relay_webhook, relay))]


async def _relay_webhook(relay: ChatRelay, request: web.Request) -> web.Response:
    config = request.app[CONTEXT].config
    bot_name = request.query.get("robot", "")
    bot = collect_chat_bots(config.owners).get(bot_name)
    if bot is None:
        relay.record_result(UNKNOWN_BOT_NAME, _UNKNOWN_BOT_FAILURE)
        raise make_http_error(web.HTTPNotFound, _UNKNOWN_BOT_FAILURE.reason)
    try:
        notifications = await _read_notifications(request, bot, config)
    except PayrateError as error:
        relay.record_result(bot_name, _INVALID_BODY_FAILURE)
        raise make_http_error(web.HTTPBadRequest, str(error)) from None
    if failure := await relay.deliver_notifications(bot_name, bot, notifications, config.links.payrate):
        # Alertmanager retries a 5xx immediately, and never a 4xx, including 429.
        error_type = web.HTTPServiceUnavailable if failure.is_retryable else web.HTTPFailedDependency
        raise make_http_error(error_type, f"{bot_name}: {failure.reason}")
    return make_json_response({"delivered": len(notifications)})


async def _read_notifications(request: web.Request, bot: ChatBot, config: Config) -> list[ChatNotification]:
    """Leaves `parse_body` before the delivery, so that a rate-limited chat bot does not block other large bodies."""
    async with parse_body(request, await read_body(request), partial(_parse_webhook, bot, config)) as notifications:
        return notifications


def _parse_webhook(bot: ChatBot, config: Config, body: bytes) -> list[ChatNotification]:
    notifications = parse_notifications(body, bot.language, config)
    if any(_measure_retained_length(notification) > _MAX_RETAINED_LENGTH for notification in notifications):
        # The traceback references this frame, and would keep the list in memory while the next large body is parsed.
        notifications.clear()
        raise PayrateError(f"an alert's labels and links are over {_MAX_RETAINED_LENGTH} characters")
    return notifications


def _measure_retained_length(notification: ChatNotification) -> int:
    return len(repr((notification.key, notification.links)))
