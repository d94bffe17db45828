"""How many requests wait for room, which only the reconciler counts."""

from berth.dashboard.feed import POLL_SECONDS, Feed
from schemas.outputs import ZoneSummary
from streams.client.views import zone_summary
from streams.kafka.encoding import decoder
from streams.kafka.reading import TopicReader


class WaitingFeed(Feed):
    requests: int | None = None

    def follow(self) -> None:
        decode = decoder(self.connection, ZoneSummary)
        with TopicReader(self.connection, self.zone, "summary") as reader:
            reader.start_at_end()
            last, self.trouble = zone_summary(self.connection, self.zone), ""
            self.requests = last.waiting if last else None
            while not self.stopping.is_set():
                for message in reader.poll(POLL_SECONDS)[-1:]:
                    self.requests = decode(message.value()).waiting
