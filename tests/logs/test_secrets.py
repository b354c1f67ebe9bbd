import random
import string
import time

import pytest

from reconciler.logs.diagnosis import read_ending
from reconciler.logs.model import RankLog
from reconciler.util.secrets import mask
from reconciler.util.text import sanitize
from tests.logs.samples import judge
from tests.logs.texts import labelled, lost, raised

# A run of random letters and digits takes the place of each @@.
SECRETS = (
    "hf_@@",
    "ghp_@@",
    "github_pat_@@_@@",
    "glpat-@@",
    "sk-proj-@@",
    "xoxb-1234-@@",
    "AIza@@",
    "ya29.@@",
    "eyJ@@.eyJ@@.@@",
    "postgresql://user:@@@db:5432/runs",
    "redis://:@@/x@@@cache",
    "https://@@@git.example.com/repo.git",
    "https://b.example.com/k?X-Amz-Credential=@@%2F1&X-Amz-Security-Token=@@&X-Amz-Signature=@@",
    "https://a.example.com/c?sv=2022&sig=@@%3D",
    "https://hooks.slack.com/services/T1/B1/@@",
    "Authorization: Basic @@==",
    "{'Authorization': 'Bearer @@'}",
    "-H 'X-Api-Key: @@'",
    "Cookie: session=@@; other=@@",
    "AWS_SECRET_ACCESS_KEY=@@/+@@",
    "WANDB_API_KEY: @@",
    "DB_PASS=@@",
    "AccountKey=@@==;EndpointSuffix=x",
    '{"client_secret": "@@ @@"}',
    '{\\"password\\": \\"@@\\"}',
    'os.environ["HF_TOKEN"] = "@@"',
    "login(token='@@')",
    "['train.py', '--hub-token', '@@']",
    "train.py --password @@",
    "Invalid token: @@",
    "the API key 7@@ has expired",
    "wandb login @@",
    "curl -u me:@@",
    "-----BEGIN RSA PRIVATE KEY-----\n@@@@\n@@==\n-----END RSA PRIVATE KEY-----",
    '"-----BEGIN PRIVATE KEY-----\\n@@@@\\n@@\\n-----END PRIVATE KEY-----"',
    "pass\x1b[0mword=\x1b[1m@@",
    "\x1b[33mWANDB_API_KEY \x1b[0m=@@",
    "\\x1b[33mWANDB_API_KEY\\x1b[0m=@@",
    "to\u202eken=@@",
    "{'name': 'WANDB_API_KEY', 'value': '@@'}",
    "{'value': '@@', 'name': 'WANDB_API_KEY'}",
    '{\\"name\\":\\"HF_TOKEN\\",\\"value\\":\\"@@\\"}',
    "EnvVar{Name:DB_PASSWORD,Value:@@,ValueFrom:nil,}",
    "- name: DB_PASSWORD\n  value: @@",
    '"password" : "@@"',
    "robot:@@@registry.example.com/team/image:1",
    'image "me@example.com:@@@registry.example.com:5000/image"',
    "mount -o username=me,password=@@,vers=3.0",
)
VALUE = "Zq7Kx9Lm2Vb4Nc6Rt8Wy1Pd3Hs5Jf0Ga"
ORDINARY = (
    f"registry.example.com/team/image@sha256:{'0a' * 32}",
    f"docker://registry.example.com:5000/image:1.2@sha256:{'0a' * 32}",
    'Back-off pulling image "ghcr.io/example/oauth:nightly"',
    "auth:1.2.3",
    'Failed to pull image "example/auth": rpc error: code = NotFound',
    "failed to fetch oauth token: unexpected status: 503 Service Unavailable",
    'failed to fetch anonymous token: Get "https://auth.example.com/token?scope=pull": timeout',
    'MountVolume.SetUp failed for volume "hf-token" : secret "hf-token-2026-research" not found',
    "couldn't find key API_KEY in Secret research/wandb-credentials-v2",
    'pods "sk-learn-sweep-2026-march-0" is forbidden: User "oidc:ann@example.com" cannot create',
    "ann@example.com",
)
PLACES = (
    lambda secret: raised(f"ValueError: can't use {secret}"),
    lambda secret: raised(f"OSError: 401 Client Error:\n{secret}", rank=1),
    lambda secret: raised("ValueError: x", source=f"connect( {secret} )"),
    lambda secret: raised(f"ValueError: {'x ' * 185}{secret} {'y ' * 80}"),
    lambda secret: raised(f"ValueError: {'x ' * 5000}{secret} {'y ' * 300}"),
    lambda secret: f"INFO using {secret}\nKilled\n",
    lambda secret: f"INFO using {secret}\n",
    lambda secret: labelled("[1,0]<stderr>:", raised(f"ValueError: {secret}")),
)


@pytest.mark.parametrize("form", SECRETS)
@pytest.mark.slow
def test_no_secret_survives(form):
    rng = random.Random(form)
    for place in PLACES * 3:
        secret, values = form, []
        while "@@" in secret:
            values.append("".join(rng.choices(string.ascii_letters + string.digits, k=32)))
            secret = secret.replace("@@", values[-1], 1)
        text = place(secret)
        kept = repr(read_ending(RankLog("a", text))) + repr(judge({"a": text, "b": lost()}))
        assert not [v for v in values for i in range(25) if v[i : i + 8] in kept], text[-300:]


def test_an_aws_key_id():
    assert mask(f"key AKIA{'Q7' * 8} is unknown") == "key *** is unknown"


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'labels'",
        "max_tokens=512 tokenizer: gpt2 pad_token='<pad>' eos_token_id=2 token=None",
        "https://hub.example.com:443/org/model@main?revision=1",
        "LocalTokenNotFoundError: Token is required",
        "disk-0123456789012345678901234 task-0123456789012345678901234",
        f"sha256\n{'0a' * 32}",
    ],
)
def test_what_only_looks_like_a_secret_is_kept(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "filler", ["token=", "://a:", "eyJ", "--token ", 'secret="', "-----BEGIN PRIVATE KEY-----"]
)
def test_masking_takes_linear_time(filler):
    began = time.process_time()
    mask(filler * (200_000 // len(filler)))
    assert time.process_time() - began < 3


@pytest.mark.parametrize("text", ORDINARY)
def test_what_kubernetes_says_every_day_is_kept(text):
    assert sanitize(text) == text


@pytest.mark.parametrize("form", SECRETS)
def test_no_secret_survives_in_a_message(form):
    secret = form.replace("@@", VALUE)
    for before in ("", "Readiness probe failed: ", "x " * 4085, "x" * 8170 + " ", "x " * 4600):
        assert VALUE[:8] not in sanitize(f"{before}{secret} and more")


def test_a_message_loses_its_escapes_and_keeps_its_lines():
    assert sanitize("\x1b[31ma\x1b[0m\u202eb\x00\x07\r\n\tc\x1b]0;title\x07") == "ab\n\tc"
