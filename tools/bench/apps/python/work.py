"""Does the job that its argument names, and prints the milliseconds that it took."""

import os
import sys
import time


def run(script):
    if os.system(script) != 0:
        sys.exit("failed: " + script)


def prepare():
    import io
    import tarfile

    with tarfile.open("/files.tar", "w") as archive:
        for i in range(5000):
            entry = tarfile.TarInfo(f"files/{i // 50}/{i}")
            entry.size = 4000
            archive.addfile(entry, io.BytesIO(os.urandom(entry.size)))


def compute():
    total = 0
    for i in range(5_000_000):
        total += i * i % 7


def imports():
    import argparse, asyncio, csv, decimal, email.mime.multipart, http.server, json, logging.handlers
    import multiprocessing, sqlite3, ssl, tarfile, unittest, urllib.request, xml.dom.minidom, zipfile


def processes():
    run("for i in $(seq 200); do /bin/true; done")


def unpack():
    run("tar -C / -xf /files.tar")


began = time.perf_counter()
globals()[sys.argv[1]]()
print((time.perf_counter() - began) * 1000)
run("rm -rf /files")
