"""The package inside programs that have their own signals, exits and schedulers."""

from test_blocking import serve


def output_of(child):
    output, errors = child.communicate()
    assert (child.returncode, errors) == (0, "")
    return output.splitlines()


def test_no_thread_of_ours_takes_a_signal(site):
    child = site.python("""
import fims, os, pathlib, signal
bus = fims.connect("a")
for thread in pathlib.Path("/proc/self/task").iterdir():
    try:
        mask = int(thread.joinpath("status").read_text().split("SigBlk:")[1].split()[0], 16)
    except OSError:
        continue
    if int(thread.name) != os.getpid():
        print(all(mask >> number - 1 & 1 for number in (signal.SIGINT, signal.SIGTERM)))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
print(signal.sigwait([signal.SIGTERM]) == signal.SIGTERM)
""")
    assert set(output_of(child)) == {"True"}


def test_a_handler_may_send_and_close_during_a_wait(site):
    heard = site.connect().subscribe("/a")
    child = site.python("""
import fims, signal
bus = fims.connect("a")
def leave(*_):
    bus.send("pub", "/a", "leaving")
    bus.close()
signal.signal(signal.SIGALRM, leave)
quiet = bus.subscribe("/b")
signal.setitimer(signal.ITIMER_REAL, 0.05)
print(list(quiet))
""")
    assert output_of(child) == ["[]"]
    assert heard.receive().text() == "leaving"


def test_functions_at_exit_can_send_whenever_they_were_registered(site):
    serve(site.connect().subscribe("/echo"))
    heard = site.connect().subscribe("/a")
    child = site.python("""
import atexit
def say(when):
    bus.send("pub", "/a", bus.request("get", "/echo", when).body)
def connect_and_say():
    with fims.connect("b") as other:
        other.send("pub", "/a", "connected")
atexit.register(connect_and_say)
atexit.register(lambda: bus.close())
atexit.register(say, "before the import")
import fims, threading
atexit.register(say, "before connecting")
bus = fims.connect("a")
atexit.register(say, "after")
threading.Thread(target=list, args=[bus.subscribe("/quiet")], daemon=True).start()
""")
    assert output_of(child) == []
    said = [heard.receive().text() for _ in range(4)]
    assert said == ["after", "before connecting", "before the import", "connected"]


def test_greenlets_share_a_bus_and_block_no_other(site):
    child = site.python(f"""
from gevent import monkey
monkey.patch_all()
import fims, gevent, gevent.queue, os, signal
notices = gevent.queue.Queue()
bus, server = fims.connect("a", on_notice=notices.put), fims.connect("b")
requests = server.subscribe("/echo")
serving = [gevent.spawn(lambda: [it.reply(it.body) for it in requests]) for _ in range(3)]
calls = [gevent.spawn(bus.request, "get", "/echo", n, timeout=None) for n in range(500)]
print([call.get().json() for call in calls] == list(range(500)))
print(gevent.get_hub().threadpool.apply(bus.request, ("get", "/echo", "pool")).text())
with bus.subscribe("/quiet") as quiet:
    print(gevent.with_timeout(0.05, quiet.receive, timeout_value="gave up"))
bus.send("set", "/_bus")
print(notices.get().reason)
os.kill({site.broker.pid}, signal.SIGSTOP)
flood = lambda: [bus.send("pub", "/a", bytes(100_000)) for _ in range(1000)]
print(gevent.with_timeout(0.05, flood, timeout_value="no room"))
os.kill({site.broker.pid}, signal.SIGCONT)
bus.flush()
server.close()
gevent.joinall(serving, raise_error=True)
""")
    assert output_of(child) == ["True", "pool", "gave up", "refused", "no room"]
