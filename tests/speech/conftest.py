import pytest
import tones


@pytest.fixture(scope="session")
def spoken(tmp_path_factory):
    """A tokenized dataset of `tones`."""
    return tones.dataset(tmp_path_factory.mktemp("tones"))


@pytest.fixture(scope="session")
def hearing(spoken, tmp_path_factory):
    """A run that has learnt `spoken`. Tests must not change it."""
    return tones.train(spoken, tmp_path_factory.mktemp("hearing"))


@pytest.fixture(scope="session")
def streaming(spoken, tmp_path_factory):
    """The same, of a network that streams and has an attention decoder."""
    shape = {"streaming": True, "normalize": "running", "context": 16, "decoder_layers": 1}
    return tones.train(spoken, tmp_path_factory.mktemp("streaming"), 130, **shape)
