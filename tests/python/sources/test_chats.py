"""Chat templates, against Transformers' own tokens, masks, collator and losses."""

import importlib
import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from chat_files import TEMPLATES, chat_tokenizer, conversations, template, write_chats
from token_files import column, write_lines

import feedline as fl
from feedline import ops
from feedline._pipeline.chats import ChatTemplate

ROOT = Path(__file__).parents[3]
CHATS = conversations(24)
USER, ANSWER = {"role": "user", "content": "a cat"}, {"role": "assistant", "content": "the dog"}
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


@pytest.fixture
def table(tmp_path):
    return lambda chats=CHATS: fl.lines(write_chats(tmp_path / "chats.jsonl", chats))


def expected(tokenizer, chats, marked, **options):
    found = tokenizer.apply_chat_template(
        chats, chat_template=marked, return_assistant_tokens_mask=True, **options
    )
    pairs = zip(found["input_ids"], found["assistant_masks"], strict=True)
    return [(ids, np.where(mask, ids, -100).tolist()) for ids, mask in pairs]


def results(data):
    return list(zip(column(data), column(data, "labels"), strict=True))


@pytest.mark.parametrize("markers", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_tokens_and_mask_are_those_of_transformers(table, name, markers):
    tokenizer = chat_tokenizer(name)
    chats = [*CHATS, [USER, ANSWER | {"content": "a cat"}, USER, ANSWER | {"content": ""}]]
    if markers or name not in ("instructions", "last reasoning"):  # which would be refused
        chats += [[ANSWER, USER, ANSWER], [USER, ANSWER, ANSWER]]
    data = table(chats).apply_chat_template(tokenizer, chat_template=template(name, markers))
    assert results(data) == expected(tokenizer, chats, template(name, True))
    assert column(data) == tokenizer.apply_chat_template(chats)["input_ids"]


@pytest.mark.parametrize("markers", [False, True])
def test_a_turn_with_no_weight_gets_no_labels(table, markers):
    tokenizer, text = chat_tokenizer(), template("chatml", markers)
    chat = [USER, ANSWER | {"weight": 0}, USER, ANSWER | {"weight": 1}]
    (first, _), (ids, labels) = expected(tokenizer, [chat[:2], chat], template("chatml", True))
    data = table([chat]).apply_chat_template(tokenizer, chat_template=text)
    assert results(data) == [(ids, [-100] * len(first) + labels[len(first) :])]
    packed = data.pack(len(ids), field="input_ids", labels=True)
    assert column(packed, "labels") == column(data, "labels")
    with pytest.raises(fl.SampleError, match='"weight" of 0'):
        table([chat[:2]]).apply_chat_template(tokenizer, chat_template=text)


@pytest.mark.parametrize("side", ["right", "left"])
def test_cut_conversations_with_no_labels_left_are_dropped_and_counted(table, side):
    tokenizer = chat_tokenizer(truncation_side=side)
    cut = expected(tokenizer, CHATS, template("chatml", True), truncation=True, max_length=36)
    kept = [(ids, labels) for ids, labels in cut if max(labels[1:]) >= 0]
    assert 0 < len(kept) < len(cut)
    with pytest.warns(UserWarning, match=f"dropped {len(cut) - len(kept)} of 24"):
        data = table().apply_chat_template(tokenizer, max_length=36)
    assert results(data) == kept
    assert f"dropped {len(cut) - len(kept)} rows" in data.explain()
    with pytest.raises(ValueError, match="every conversation"):
        table([[USER, ANSWER, USER]]).apply_chat_template(tokenizer, max_length=3)


@pytest.mark.parametrize(
    ("chat", "words"),
    [
        ([USER], "no assistant turn"),
        ([], "no assistant turn"),
        (None, "a list of messages.*not None"),
        ("hello", "a list of messages.*not 'hello'"),
        ([{"from": "gpt", "value": "a"}], r"a list of messages.*map\(\)"),
    ],
)
def test_a_bad_conversation_is_named(tmp_path, chat, words):
    write_chats(tmp_path / "0.jsonl", CHATS)
    write_chats(tmp_path / "1.jsonl", [*CHATS[:5], chat, [USER]])
    with pytest.raises(fl.SampleError, match=rf"sample 29 .*1\.jsonl.*row 5 of its file.*{words}"):
        fl.lines(tmp_path / "*.jsonl").apply_chat_template(chat_tokenizer())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{{ messages | length }}" + template("chatml"), "does not show where.*generation"),
        (template("chatml").replace("assistant\n{% endif", "assistant\n<think>{% endif"), "show"),
        (template("no prompt") + "Assistant: ", "ends the last turn unlike"),
        ("{% generation %}" + template("chatml") + "{% endgeneration %}", "marks all"),
        (template("chatml") + "{% if 0 %}{% generation %}{% endgeneration %}{% endif %}", "none"),
        ("{{ strftime_now('%d') }}" + template("chatml"), "today's date"),
        ("{{ raise_exception('no system role') }}", "TemplateError: no system role"),
    ],
)
def test_a_template_that_gives_no_right_mask_is_refused(table, text, words):
    with pytest.raises(fl.SampleError, match=words):
        table().apply_chat_template(chat_tokenizer(), chat_template=text)


def test_wrong_arguments_are_refused(table):
    data = table()
    for tokenizer, options, kind, words in [
        (chat_tokenizer(None), {}, ValueError, "no chat template"),
        (chat_tokenizer().backend_tokenizer, {}, TypeError, "fast tokenizer of transformers"),
        (REAL_MODEL, {}, FileNotFoundError, "from_pretrained"),
        (chat_tokenizer(), {"chat_template_kwargs": {"padding": True}}, ValueError, "variables"),
        (chat_tokenizer(), {"field": "chat"}, ValueError, "no field 'chat'"),
    ]:
        with pytest.raises(kind, match=words):
            data.apply_chat_template(tokenizer, **options)


def test_tools_and_variables_reach_the_template(tmp_path):
    tools = [{"name": "add", "sizes": [1, 2]}]
    chat = [USER, ANSWER | {"tool_calls": [{"arguments": {"terms": [3, 4]}}]}]
    rows = [
        {"messages": chat},
        {"messages": chat, "tools": tools},
        {"messages": json.dumps(chat), "tools": json.dumps(tools)},
        {"messages": chat, "chat_template_kwargs": {"style": "own"}},
    ]
    tokenizer = chat_tokenizer("tools")
    data = fl.lines(write_lines(tmp_path / "a.jsonl", map(json.dumps, rows)))
    data = data.apply_chat_template(tokenizer, chat_template_kwargs={"style": "short"})
    assert results(data) == [
        expected(tokenizer, [chat], template("tools", True), tools=given, style=style)[0]
        for given, style in [(None, "short"), (tools, "short"), (tools, "short"), (None, "own")]
    ]


def test_lists_of_structs_are_conversations(tmp_path):
    calling = [USER, ANSWER | {"tool_calls": [{"arguments": {"terms": [3, 4]}}]}]
    chats, tokenizer = [*CHATS, calling], chat_tokenizer("tools")
    tools = [{"name": "add"}]
    rows = pa.table({"messages": [*chats, [USER]], "tools": [tools] * 26, "number": range(26)})
    pq.write_table(rows, tmp_path / "a.parquet", row_group_size=10)
    for source in (fl.arrow(rows), fl.parquet(tmp_path / "a.parquet")):
        data = source.select(range(25)).apply_chat_template(tokenizer)
        assert results(data) == expected(tokenizer, chats, template("tools", True), tools=tools)
        assert column(data, "number") == list(range(25))
    with pytest.raises(fl.SampleError, match=r"sample 25 .*a\.parquet.*no assistant turn"):
        source.apply_chat_template(tokenizer)


def test_arrow_adds_no_null_to_the_arguments_of_tools(tmp_path):
    calls = [{"city": "Rome"}, {"n": 2}, {"city": None}]
    chats = [[USER, ANSWER | {"tool_calls": [{"arguments": each}]}] for each in calls]
    tokenizer = chat_tokenizer("tools")
    wanted = expected(tokenizer, chats, template("tools", True))
    texts = [list(map(json.dumps, chat)) for chat in chats]  # as `datasets` keeps its Json
    for source, count in (
        (fl.arrow(pa.table({"messages": chats[:2]})), 2),
        (fl.arrow(pa.table({"messages": texts})), 3),
        (fl.lines(write_chats(tmp_path / "a.jsonl", chats)), 3),
    ):
        assert results(source.apply_chat_template(tokenizer)) == wanted[:count]


def test_a_function_can_convert_other_layouts(tmp_path):
    rows = [json.dumps({"prompt": "a cat", "answer": "the dog"})]
    data = fl.lines(write_lines(tmp_path / "a.jsonl", rows)).map(
        lambda s: {"messages": [USER | {"content": s["prompt"]}, ANSWER | {"content": s["answer"]}]}
    )
    chat_tokenizer().save_pretrained(tmp_path / "tokenizer")
    data = data.apply_chat_template(tmp_path / "tokenizer")
    ((ids, labels),) = expected(chat_tokenizer(), [[USER, ANSWER]], template("chatml", True))
    assert results(data) == results(data.pack(len(ids))) == [(ids, labels)]


def test_chats_are_rendered_once_for_each_template(table, monkeypatch):
    tokenizer, rows = chat_tokenizer(), table()
    data = rows.apply_chat_template(tokenizer)
    tokenizer.chat_template = template("instructions")
    assert results(rows.apply_chat_template(tokenizer)) != results(data)
    monkeypatch.setattr(ChatTemplate, "encode", None)
    assert results(pickle.loads(pickle.dumps(data))) == results(data)
    assert results(table().apply_chat_template(chat_tokenizer())) == results(data)


@pytest.mark.parametrize("fields", [("input_ids", "labels"), ("input_ids",)])
def test_flattening_is_that_of_transformers(table, fields):
    data = table().apply_chat_template(chat_tokenizer()).keep(*fields)
    collator = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    for rows in (data, data.pack(4096)):
        (batch,) = fl.Loader(rows.batch(24).map(ops.flatten_tokens()), output="torch")
        for name, value in collator(list(data)).items():
            torch.testing.assert_close(batch[name], torch.as_tensor(value), rtol=0, atol=0)


def test_packed_chats_have_little_padding(table):
    packed = table(conversations(600)).apply_chat_template(chat_tokenizer()).pack(1024)
    assert np.mean([row["segment_ids"] == 0 for row in packed]) < 0.02


@torch.no_grad()
def test_a_real_model_has_the_same_loss_on_packed_rows(table):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    system = {"role": "system", "content": "Be brief."}
    chats = [
        [system, USER | {"content": "Name a colour."}, ANSWER | {"content": "Blue."}],
        [system, USER, ANSWER, USER | {"content": "Why?"}, ANSWER | {"content": "It rhymes."}],
        [system, USER | {"content": "2 + 2?"}, ANSWER | {"content": "Four."}],
    ]
    data = table(chats).apply_chat_template(tokenizer)
    assert column(data) == tokenizer.apply_chat_template(chats)["input_ids"]
    learned = [tokenizer.decode(labels[labels >= 0]) for labels in (x["labels"] for x in data)]
    assert learned == [
        "".join(f"{x['content']}<|im_end|>\n" for x in chat if x["role"] == "assistant")
        for chat in chats
    ]
    (batch,) = fl.Loader(data.batch(3).map(ops.pad_tokens()), output="torch")
    unpacked = model(**{x: batch[x] for x in ("input_ids", "attention_mask", "labels")}).loss
    loss_of = runpy.run_path(str(ROOT / "examples/chat_finetuning.py"))["loss_of"]
    packed = data.pack(60).batch(2)
    for each in (packed, packed.map(ops.flatten_tokens())):
        (batch,) = fl.Loader(each, output="torch")
        torch.testing.assert_close(loss_of(model, batch), unpacked, rtol=1e-4, atol=0)
    del batch["position_ids"]  # and so each chat attends to those before it
    assert abs(loss_of(model, batch) / unpacked - 1) > 1e-3


def test_the_example(tmp_path, capsys):
    chat_tokenizer().save_pretrained(tmp_path / "model")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=290, num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    paths = [str(write_chats(tmp_path / "chats.jsonl", CHATS)), str(tmp_path / "model")]
    main = runpy.run_path(str(ROOT / "examples/chat_finetuning.py"))["main"]
    main([*paths, "--length", "256", "--steps", "2"])
    assert "step 1: loss 5." in capsys.readouterr().out


def test_the_benchmark(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    chat_tokenizer().save_pretrained(tmp_path / "model")
    text = write_lines(tmp_path / "a.txt", ["the cat sat", "a dog ran"])
    options = ["--conversations", 6, "--workers", 0, "--rounds", 1, "--seconds", 0, "--json"]
    arguments = [text, "--tokenizer", tmp_path / "model", *options]
    importlib.import_module("chats").main(list(map(str, arguments)))
    results = json.loads(capsys.readouterr().out)
    assert results["Feedline"][0]["labels"] == results["datasets"][0]["labels"] > 0
