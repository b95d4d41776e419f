"""Mail against aiosmtpd, read back by Python's own mail parser."""

import email
import email.policy
import logging
import queue
import re
import ssl
import urllib.parse

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from rig import HOST, PATIENCE_S, Authority, Case, millrace, spare_port, wait_for

HOT = '[[rule]]\nname = "hot"\nmatch = "*/temp"\nkind = "threshold"\nabove = 80\n'
LOGIN = 'username = "edge"\npassword = "hush-hush"\n'
logging.getLogger("mail.log").disabled = True


class Server:
    def __init__(self, case, **options):
        self.mails, self.logins, self.password = queue.SimpleQueue(), 0, b"hush-hush"
        # Replies that stand in for the usual one: by recipient, each given once, and to a mail's content.
        self.objections, self.objection_to_content = {}, lambda mail: None
        self.port = spare_port()
        controller = Controller(self, HOST, self.port, ready_timeout=PATIENCE_S, authenticator=self.log_in, **options)
        controller.start()
        case.addCleanup(controller.stop)

    def log_in(self, _server, _session, _envelope, _mechanism, login):
        self.logins += 1
        return AuthResult(success=(login.login, login.password) == (b"edge", self.password), handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if objection := self.objections.pop(address, None):
            return objection
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if objection := self.objection_to_content(mail):
            return objection
        self.mails.put((envelope.rcpt_tos, mail))
        return "250 OK"

    def receive(self):
        return self.mails.get(timeout=PATIENCE_S)

    def entry(self, more="", scheme="smtp", to='"a@plant.example"'):
        url = f"{scheme}://{HOST}:{self.port}"
        return f'[[notify]]\nname = "mail"\nurl = "{url}"\nfrom = "Halle Süd <edge@plant.example>"\nto = [{to}]\n{more}'


def heat(gateway, *machines):
    gateway.api("POST", "readings", [{"sensor": f"{machine}/temp", "value": 90} for machine in machines])


def source(gateway):
    return next((row for row in gateway.rows("sources") if row["kind"] == "notifier"), {"counters": {}})


def last_error(gateway):
    return wait_for("an error", lambda: source(gateway).get("last_error"))


class Secured(Case):
    def certified(self):
        """A server's TLS, and the key that trusts it."""
        authority, context = Authority(self.folder()), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue("mail"))
        return context, f'tls = {{ ca = "{authority.cert}" }}\n'

    def test_starttls_with_a_password_and_a_wrong_one_skips_nothing(self):
        context, trust = self.certified()
        server = Server(self, tls_context=context, require_starttls=True, auth_required=True)
        server.password = b"another"
        gateway = self.gateway('timezone = "Asia/Kolkata"\n' + HOT + server.entry(LOGIN + trust))
        heat(gateway, "Öl 7")
        self.assertIn("login failed", last_error(gateway))
        server.password = b"hush-hush"

        recipients, mail = server.receive()
        summary = "[warning] hot on Öl 7/temp: 90, above the limit of 80"
        self.assertEqual((recipients, mail["subject"]), (["a@plant.example"], summary))
        self.assertEqual(mail["from"].addresses[0].display_name, "Halle Süd")
        first, at, link = map(str.strip, mail.get_content().splitlines()[:3])
        self.assertEqual((first, at[-3:]), (summary, "IST"))
        page, query = link.split("?")
        self.assertEqual(page, f"{gateway.url}/#/sensor")
        shown = dict(urllib.parse.parse_qsl(query))
        self.assertEqual((shown["sensor"], int(shown["alert"])), ("Öl 7/temp", gateway.rows("alerts")[0]["id"]))
        self.assertNotIn("hush", f"{source(gateway)}{gateway.log.read_text()}")

    def test_a_test_message_over_smtps(self):
        context, trust = self.certified()
        server = Server(self, ssl_context=context, auth_require_tls=False)
        gateway = self.gateway(server.entry(LOGIN + trust + 'dashboard = "https://edge.example/"', "smtps"))
        self.assertEqual(millrace("test-notify", "--url", gateway.url).stdout, "mail: delivered\n")
        _, mail = server.receive()
        self.assertEqual((mail["subject"][:6], server.logins), ("[test]", 1))
        self.assertIn("https://edge.example/", mail.get_content())

    def test_a_password_goes_neither_in_the_clear_nor_to_a_server_that_is_not_trusted(self):
        (context, _), (_, other_trust) = self.certified(), self.certified()
        for options, why in (({}, "offers no STARTTLS"), ({"tls_context": context}, "certificate")):
            server = Server(self, auth_require_tls=False, **options)
            gateway = self.gateway(server.entry(LOGIN + other_trust))
            (test,) = gateway.api("POST", "notifiers/test")["rows"]
            self.assertIn(why, test["error"])
            self.assertEqual((test["delivered"], server.logins, server.mails.qsize()), (False, 0, 0))


class Plain(Case):
    def test_names_and_comments_stay_text(self):
        server = Server(self)
        gateway = self.gateway(HOT + server.entry())
        name = "=?utf-8?q?x=0ABcc:_b?= <b>"
        heat(gateway, name)
        _, raised = server.receive()
        self.assertIn("?utf-8?q?x=0ABcc:_b?= <b>", raised["subject"])
        self.assertIn(name, raised.get_content())

        comment = "seen\r\nBcc: b@plant.example\r\n\r\n.\r\n" + "ö" * 400
        gateway.api("POST", f"alerts/{gateway.rows('alerts')[0]['id']}/ack", {"comment": comment})
        recipients, mail = server.receive()
        self.assertEqual((recipients, mail.keys()), (["a@plant.example"], raised.keys()))
        self.assertEqual((mail.get_content_type(), mail.defects), ("text/plain", []))
        self.assertTrue(mail.get_content().splitlines()[0].endswith(re.sub("[\r\n]", " ", comment)))

    def test_one_bad_recipient_keeps_the_mail_from_no_other(self):
        server = Server(self)
        server.objections = {"gone@plant.example": "550 no such user", "busy@plant.example": "451 later"}
        gateway = self.gateway(HOT + server.entry(to='"busy@plant.example", "a@plant.example"'))
        heat(gateway, "a")
        self.assertEqual([server.receive()[0] for _ in range(2)], [["a@plant.example"], ["busy@plant.example"]])

        gateway = self.gateway(HOT + server.entry(to='"gone@plant.example", "a@plant.example"'))
        heat(gateway, "a")
        self.assertEqual(server.receive()[0], ["a@plant.example"])
        wait_for("the loss to show", lambda: source(gateway)["state"] == "degraded")
        self.assertIn("gone@plant.example", last_error(gateway))

    def test_a_flood_is_one_mail_or_as_few_as_the_server_takes(self):
        server = Server(self)
        server.objection_to_content = lambda mail: mail.get_content().count("[warning]") > 200 and "552 too large"
        gateway = self.gateway(HOT + server.entry('group_wait = "100ms"'))
        for count, sizes in ((200, [200]), (300, [150, 150])):
            heat(gateway, *[f"{count}-{number}" for number in range(count)])
            self.assertEqual([server.receive()[1].get_content().count("[warning]") for _ in sizes], sizes)
