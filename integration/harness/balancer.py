"""nginx as a round-robin load balancer, set up as the manual says."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.process import Process, free_port, is_listening

CONFIGURATION = """
daemon off;
%(user)s
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    upstream lakegate {
        %(servers)s
        keepalive 32;
    }
    server {
        listen 127.0.0.1:%(port)d;
        client_max_body_size 0;
        ignore_invalid_headers off;
        location / {
            proxy_pass http://lakegate;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
            proxy_set_header Connection "";
            proxy_request_buffering off;
            proxy_buffering off;
        }
    }
}
"""


@contextmanager
def run_nginx(folder: Path, ports: Sequence[int]) -> Iterator[str]:
    """Gives the endpoint."""
    port, file = free_port(), folder / "nginx.conf"
    # As root, nginx looks up its default group, which Debian does not have.
    user = "user root;" if os.geteuid() == 0 else ""
    file.write_text(
        CONFIGURATION % {"user": user, "port": port, "servers": " ".join(f"server 127.0.0.1:{it};" for it in ports)}
    )
    with Process(["nginx", "-p", folder, "-c", file, "-e", "stderr"], folder / "nginx.log") as server:
        server.wait_until(lambda: is_listening(port), "nginx listened")
        yield f"http://127.0.0.1:{port}"
