"""The certificate of the TLS upstreams. Each proxy verifies it."""

import ssl

import trustme

# nginx can verify a name, but not an address.
NAME = "localhost"
_AUTHORITY = trustme.CA()
_CERTIFICATE = _AUTHORITY.issue_cert("127.0.0.1", NAME)


def build_server_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _CERTIFICATE.configure_cert(context)
    return context


def write_authority(folder):
    _AUTHORITY.cert_pem.write_to_path(path := folder / "authority.pem")
    return path


def write_key_and_certificate(folder):
    _CERTIFICATE.private_key_and_cert_chain_pem.write_to_path(path := folder / "server.pem")
    return path
