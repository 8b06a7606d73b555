import http.client
import json
import re
from itertools import accumulate
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from project_helpers import write_scene

from mmfsuav.apis import Project
from mmfsuav.app.inference_worker import RemainingTimeEstimator
from mmfsuav.app.server import serve_project
from mmfsuav.cli.main import main


@pytest.fixture
def project(tmp_path):
    write_scene(tmp_path / 'photos/a.png')
    (tmp_path / 'photos/b.jpg').write_bytes(b'not an image')
    with Project(tmp_path / 'photos') as project:
        yield project


@pytest.fixture
def url(project):
    with serve_project(project, port=0, launch_token='launch') as url:
        yield urlsplit(url)


def send_request(url, path, body=None, headers=None):
    connection = http.client.HTTPConnection(url.netloc)
    connection.request('POST' if body else 'GET', path, body and json.dumps(body), headers or {})
    with connection.getresponse() as response:
        content = response.read().decode(errors='replace')
    connection.close()
    return response.status, content


def send_commands(url, commands, image_index=0):
    view = dict(image=image_index, classId=None, step='annotate', viewport=None)
    body = dict(session='s', page='p', view=view, commands=commands, needsFullState=True)
    return json.loads(send_request(url, f'{url.path}sync', body)[1])


def test_server_requires_the_token_and_the_same_origin(url):
    tile_path = f'{url.path}tile/0/0/0/0'
    assert send_request(url, tile_path)[0] == 200
    for path in '/', '/tile/0/0/0/0', '/wrong/tile/0/0/0/0':
        assert send_request(url, path)[0] == 403
    for headers in (
        {'Host': 'other.example'},
        {'Origin': 'http://other.example'},
        {'Sec-Fetch-Site': 'cross-site'},
    ):
        assert send_request(url, tile_path, headers=headers)[0] == 403
    assert [send_request(url, '/launch')[0] for _ in range(2)] == [307, 403]
    for path in 'tile/2/0/0/0', 'tile/0/0/5/0', 'saved/project.jsonl':
        assert send_request(url, url.path + path)[0] == 404


def test_resent_commands_are_executed_once(url, project):
    commands = [
        dict(type='add_class', classId='class/a', value='car', sequence=1),
        dict(type='add_class', classId='class/b', value='bus', sequence=2),
        dict(type='undo', sequence=3),
    ]
    for _ in range(2):
        reply = send_commands(url, commands)
        assert (reply['acknowledged'], reply['messages']) == (3, [])
        assert project.marks.classes == ('car',)


def test_unreadable_image_gets_a_message(url):
    assert send_commands(url, [], image_index=1)['scene']['error'].startswith('b.jpg: ')
    assert send_request(url, f'{url.path}tile/1/0/0/0')[0] == 422


def test_remaining_time_never_increases():
    times = list(accumulate([30, *[2] * 5, 9, 9, *[2] * 12]))  # A slow start, and a slowdown.
    estimator, estimates = RemainingTimeEstimator(lambda: times[len(estimates)]), []
    for index in range(20):
        estimator.update(index / 20)
        estimates.append(estimator.remaining_seconds)
    assert estimates[:4] == [None, None, None, pytest.approx(34)]
    assert estimates[3:] == sorted(estimates[3:], reverse=True)


def test_app_command_names_an_empty_directory(tmp_path):
    with pytest.raises(SystemExit, match=tmp_path.name):
        main(['app', str(tmp_path)])


def test_app_command_serves_until_it_is_interrupted(tmp_path, monkeypatch, capsys):
    def open_page_and_interrupt(seconds):
        url = urlsplit(re.search(r'http://\S+', capsys.readouterr().out)[0])
        responses.append(send_request(url, url.path))
        raise KeyboardInterrupt

    responses = []
    monkeypatch.setattr('mmfsuav.app.server.time', SimpleNamespace(sleep=open_page_and_interrupt))
    main(['app', str(write_scene(tmp_path / 'a.png')), '--no-browser', '--port=0'])
    ((status, html),) = responses
    assert (status, '<title>a.png' in html) == (200, True)
