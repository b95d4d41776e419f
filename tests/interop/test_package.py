"""The Debian package, installed by dpkg into a scratch root, and `cargo install`. The host is left as it was."""

import gzip
import os
import re
import shutil
import subprocess
import tomllib

from rig import MILLRACE, ROOT, TARGET, Case, Gateway, wait_for


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


class Installed(Case):
    def start(self, gateway, binary):
        gateway.program = [binary]
        self.addCleanup(gateway.kill)
        return gateway.start()

    def assert_runs_the_demo(self, binary):
        demo = self.start(Gateway(self.folder(), command="demo"), binary)
        wait_for("the plant to report", lambda: len(demo.latest()) >= 8)
        self.assertIn(b"<html", demo.request("GET", "/").body.lower())
        self.assertEqual(demo.stop(), 0)


class Package(Installed):
    def setUp(self):
        self.root = self.folder()
        (self.root / "var/lib/dpkg").mkdir(parents=True)
        (self.root / "etc").mkdir()
        self.binary, self.config = self.root / "usr/bin/millrace", self.root / "etc/millrace/millrace.toml"
        self.install(revision=1)

    def install(self, revision):
        options = ["--binaries", MILLRACE.parent, "--revision", revision, "--out", self.folder()]
        self.dpkg("--install", run(ROOT / "config/packaging/deb", *options).strip())

    def dpkg(self, *arguments):
        forces = "--force-script-chrootless,depends,not-root"
        return run("dpkg", f"--root={self.root}", f"--log={os.devnull}", forces, *arguments, stdin=subprocess.DEVNULL)

    def test_it_installs_a_user_a_hardened_service_and_its_manuals(self):
        self.assertRegex((self.root / "etc/passwd").read_text(), r"(?m)^millrace:.*nologin$")
        self.assertTrue((self.root / "etc/systemd/system/multi-user.target.wants/millrace.service").is_symlink())
        self.assertEqual((self.root / "etc/millrace/secrets.env").stat().st_mode & 0o777, 0o600)

        unit = self.folder() / "millrace.service"
        unit.write_text(
            (self.root / "lib/systemd/system" / unit.name).read_text().replace("/usr/bin/", f"{self.binary.parent}/")
        )
        run("systemd-analyze", "verify", "--recursive-errors=no", "--man=no", unit)
        run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)

        self.assertIn(b"config", gzip.decompress((self.root / "usr/share/man/man1/millrace-run.1.gz").read_bytes()))
        script = self.root / "usr/share/bash-completion/completions/millrace"
        complete = (
            f". {script}; COMP_WORDS=(millrace dem); COMP_CWORD=1; _millrace millrace dem millrace; echo $COMPREPLY"
        )
        self.assertEqual(run("bash", "-c", complete), "demo\n")
        self.assert_runs_the_demo(self.binary)

    def test_the_service_runs_only_programs_that_every_debian_has(self):
        unit = (self.root / "lib/systemd/system/millrace.service").read_text()
        for program in set(re.findall(r"(?m)^Exec\w+=(\S+)", unit)) - {"/usr/bin/millrace"}:
            package = run("dpkg-query", "--search", f"*{program}").splitlines()[-1].split(":")[0]
            self.assertEqual(run("dpkg-query", "--show", "--showformat=${Essential}", package), "yes", program)

    def test_the_config_is_valid_and_names_the_services_folder(self):
        run(self.binary, "check", "--config", self.config)
        self.assertEqual(tomllib.loads(self.config.read_text())["data_dir"], "/var/lib/millrace")

    def test_upgrading_keeps_config_and_data_and_removing_keeps_data(self):
        edited = self.config.read_text() + "# Edited on the box.\n"
        self.config.write_text(edited)
        gateway = Gateway(self.folder(), edited)
        gateway.data = self.root / "var/lib/millrace"
        self.start(gateway, self.binary).api("POST", "readings", {"value": 41.5}, sensor="kept")
        self.install(revision=2)
        self.assertRegex(self.dpkg("--status", "millrace"), r"Version: \S+-2\n")
        self.assertEqual(self.config.read_text(), edited)
        self.assertEqual(gateway.stop(), 0)
        self.assertEqual(gateway.start().latest(), {"kept": 41.5})
        self.assertEqual(gateway.stop(), 0)

        self.dpkg("--remove", "millrace")
        self.assertEqual((self.binary.exists(), self.config.exists()), (False, True))
        self.dpkg("--purge", "millrace")
        self.assertFalse(self.config.exists())
        self.assertEqual(self.start(gateway, MILLRACE).latest(), {"kept": 41.5})


class CargoInstall(Installed):
    def test_it_installs_from_git_and_runs_the_demo(self):
        prefix, repository = self.folder(), self.folder() / "millrace"
        # A repository of its own, since this tree may be a shallow clone, an export, or ahead of its last commit.
        shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".git", "target", "node_modules"))
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
            run(*git, *command)
        # The test profile's dependencies are already built, which saves minutes.
        reuse = ["--debug", "--target-dir", TARGET]
        run("cargo", "install", "--locked", "--git", repository.as_uri(), "--root", prefix, *reuse, "millrace")
        self.assert_runs_the_demo(prefix / "bin/millrace")
