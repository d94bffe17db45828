"""The zone's summary, for what only the reconciler counts: waiting requests, and flaws."""

from berth.dashboard.feed import POLL_SECONDS, Feed
from schemas.outputs import ZoneSummary
from streams.client.views import zone_summary
from streams.kafka.encoding import decoder
from streams.kafka.reading import TopicReader


class SummaryFeed(Feed):
    last: ZoneSummary | None = None

    def follow(self) -> None:
        decode = decoder(self.connection, ZoneSummary)
        with TopicReader(self.connection, self.zone, "summary") as reader:
            reader.start_at_end()
            self.last, self.trouble = zone_summary(self.connection, self.zone), ""
            while not self.stopping.is_set():
                for message in reader.poll(POLL_SECONDS)[-1:]:
                    self.last = decode(message.value())
