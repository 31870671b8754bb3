"""A mail server as plain data: what it took, and what its client got to hear."""

from collections import Counter

from django_safe_mail.transports.types import Answer, Outcome, Verdict

REPLAY_WINDOW = 86400

# Whether the server takes the mail, and what the client makes of it.
ENDINGS = {
    "accepted": (True, Verdict.ACCEPTED),
    "answer lost": (True, Verdict.UNKNOWN),
    "deferred": (False, Verdict.TEMPORARY),
    "request lost": (False, Verdict.UNKNOWN),
    "refused": (False, Verdict.PERMANENT),
    "account fault": (False, Verdict.UNEXPLAINED),
    "outage": (False, Verdict.FAULT),
}


class ModelServer:
    def __init__(self):
        self.copies = Counter()
        """By the mail's id and the address."""
        self.rejected = []
        """The mail's id and the address, for each try that it turned away."""
        self._by_idempotency_key = {}

    def receive(self, handoff, now, ending, turned_away, transport):
        """`turned_away` has a verdict for each address that it refuses on its own."""
        if now >= handoff.deadline:
            return Outcome(Verdict.NOT_STARTED, "start")
        takes, verdict = ENDINGS[ending]
        answers = {a: Answer(v) for a, v in turned_away.items() if a in handoff.recipients}
        if takes:
            answers = self._take(handoff, now, answers, transport)
        elif verdict is not Verdict.UNKNOWN:
            self.rejected += [(handoff.id, address) for address in handoff.recipients]
        if len(answers) == len(handoff.recipients):
            verdict = answers[handoff.recipients[0]].verdict
        return Outcome(verdict, "reply", answers=answers)

    def _take(self, handoff, now, answers, transport):
        key = transport, handoff.token, handoff.recipients  # one provider knows no other's keys
        forgets_at, first_answers = self._by_idempotency_key.get(key, (now, None))
        if now < forgets_at:
            return first_answers
        self._by_idempotency_key[key] = now + REPLAY_WINDOW, answers
        self.copies.update((handoff.id, a) for a in handoff.recipients if a not in answers)
        return answers
