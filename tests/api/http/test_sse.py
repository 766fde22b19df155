import pytest

from wakeful_api.http.sse import SseDecoder

STREAM = b': hi\n\nevent: a\r\ndata: {"a":\r\ndata:1}\r\n\r\n\ndata:\n\ndata: [DONE]\n\ndata: half'


@pytest.mark.parametrize("size", [1, 2, 7, len(STREAM)])
def test_events_are_the_same_wherever_the_chunks_end(size):
    decoder = SseDecoder()
    chunks = [STREAM[at : at + size] for at in range(0, len(STREAM), size)]
    assert [data for chunk in chunks for data in decoder.feed(chunk)] == [b'{"a":\r1}', b"[DONE]"]
    assert decoder.buffered_bytes == len(b"data: half")
