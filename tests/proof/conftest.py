import pytest
import trustme


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """For 127.0.0.1, from an authority that this process and its children trust."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return authority.issue_cert("127.0.0.1")
