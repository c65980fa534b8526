"""A stock Firefox, driven by its own protocol, Marionette. Playwright needs a newer Firefox than Debian has."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

from serving import free_port, is_listening, process, until

_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}
CONTROL = "\ue009"  # WebDriver holds this key down until the end of what is typed


class Firefox:
    """Elements are given by CSS selectors, and each step waits until its element is shown."""

    def __init__(self, stream, downloads):
        self._stream, self.downloads = stream, downloads
        self._receive()
        self.send("NewSession")

    def _receive(self):
        """A message is its length, a colon, and JSON."""
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._receive()
        assert error is None, error["message"]
        return result and result.get("value")

    def run(self, script, *arguments):
        return self.send("ExecuteScript", script=script, args=arguments)

    def _element(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].find((one) => one.checkVisibility())"
        (reference,) = until(lambda: self.run(script, selector), 30).values()
        return reference

    def click(self, selector):
        self.send("ElementClick", id=self._element(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self._element(selector), text=str(text))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter((one) => one.checkVisibility())"
        return self.run(f"{script}.map((one) => one.textContent)", selector)

    def sees(self, selector, text):
        until(lambda: any(text in shown for shown in self.texts(selector)), 30)


@contextmanager
def firefox(program, folder):
    port, downloads = free_port(), folder / "downloads"
    downloads.mkdir(parents=True)
    saving = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    preferences = _OFFLINE | saving | {"marionette.port": port}
    (folder / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(it)});\n' for name, it in preferences.items())
    )
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", folder, "--width", 1400]
    with process(command, env=os.environ | {"HOME": str(folder)}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        until(lambda: is_listening(port))
        with (
            socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
            connection.makefile("rwb") as stream,
        ):
            yield Firefox(stream, downloads)
