import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapshotstore.providers.resending import RequestParser

MESSAGES = st.lists(st.sampled_from([1, True, "],", {"messages": [1]}, [1]]), max_size=2)


@given(st.lists(st.tuples(MESSAGES, st.sampled_from(["add", "add", "replace", "copy", "tail"])), max_size=12))
def test_it_gives_what_parsing_the_whole_gives(turns):
    parser, body = RequestParser(), {"before": [1], "messages": [1], "after": [1]}
    for messages, change in turns:
        key = {"copy": "before", "tail": "after"}.get(change, "messages")
        body[key] = messages if change == "replace" else body[key] + messages
        assert json.dumps(parser.parse(json.dumps(body).encode(), "messages")) == json.dumps(body)


def test_resent_messages_are_not_parsed_again():
    parser = RequestParser()
    first = parser.parse(b'{"messages":[{"a":1}],"x":[2]}', "messages")
    assert parser.parse(b'{"messages":[{"a":1},2],"x":[2]}', "messages")["messages"][0] is first["messages"][0]
    assert parser.parse(b'{"messages":[{"a":1},2,3],"y":[4],"x":[2]}', "messages")["y"] == [4]
    with pytest.raises(ValueError):
        parser.parse(b'{"messages":[{"a":1},2,],"x":[2]}', "messages")
