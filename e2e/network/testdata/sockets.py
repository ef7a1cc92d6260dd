"""Runs the function that the argument names. Each does something with a socket, and prints what it sees."""
import errno, os, select, signal, socket, struct, sys, time
from socket import AF_UNIX, IPPROTO_TCP, SOL_SOCKET

UP, DOWN, SILENT = ("web.corp.test", 80), ("web.corp.test", 82), ("web.corp.test", 83)


def outcome(s, to):
    return errno.errorcode.get(s.connect_ex(to), "ok")


def connect_again():
    for to in UP, DOWN:
        for blocking in True, False:
            s = socket.socket()
            s.setblocking(blocking)
            first = outcome(s, to)
            select.select([], [s], [])
            print(first, outcome(s, to), outcome(s, to))
    s = socket.socket()
    s.setblocking(False)
    print(outcome(s, SILENT), outcome(s, SILENT))


def epoll_first():
    s, events = socket.socket(), select.epoll()
    s.setblocking(False)
    events.register(s, select.EPOLLIN)
    s.connect_ex(UP)
    select.select([], [s], [])
    s.send(b"GET / HTTP/1.0\r\n\r\n")
    print([mask == select.EPOLLIN for _, mask in events.poll(20)])


def options_first():
    s = socket.socket()
    options = [(SOL_SOCKET, socket.SO_KEEPALIVE, 1), (IPPROTO_TCP, socket.TCP_KEEPIDLE, 77), (IPPROTO_TCP, socket.TCP_NODELAY, 0)]
    for option in options:
        s.setsockopt(*option)
    s.setsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 7, 0))
    s.bind(("192.0.2.2", 0))
    bound = s.getsockname()
    s.connect(UP)
    print([s.getsockopt(level, name) for level, name, _ in options], s.getsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, 16)[0])
    print(s.getsockname() == bound, s.getpeername())


def send_timeout():
    s = socket.socket()
    s.setsockopt(SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 100_000))
    print(outcome(s, SILENT))


def alarm():
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("alarm"))
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    socket.socket().connect(SILENT)


def hang():
    socket.socket().connect(SILENT)


def timer():
    to = socket.getaddrinfo(*UP, socket.AF_INET)[0][4]
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    seen = set()
    for i in range(10_000):
        with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as s:
            seen.add(outcome(s, (to[0], SILENT[1])))
    for i in range(1000):
        with socket.socket() as s:
            s.connect(to)
            s.getpeername()
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(seen)


def seqpacket():
    path = os.environ["TMPDIR"] + "/packets%d" % os.getpid()
    server, client = (socket.socket(AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(2))
    server.bind(path)
    server.listen()
    client.connect(path)
    client.sendto(b"one", path), client.send(b"two")  # the kernel ignores the address
    os.remove(path)
    print(server.accept()[0].recv(100))


def full_backlog():
    path = os.environ["TMPDIR"] + "/backlog%d" % os.getpid()
    server, first, second = (socket.socket(AF_UNIX) for _ in range(3))
    server.bind(path)
    server.listen(0)
    first.connect(path)
    second.setblocking(False)
    print(outcome(second, path), flush=True)
    if os.fork() == 0:
        time.sleep(0.1)
        server.accept()
        os._exit(0)
    second.setblocking(True)
    print(outcome(second, path))
    os.remove(path)


def free_port():
    with socket.socket() as s:
        s.bind(("127.0.0.1", 0))
        free = s.getsockname()
    print(outcome(socket.socket(), free))
    server = socket.socket()
    server.bind(free)
    server.listen()
    print(outcome(socket.socket(), free))


def handed_on():
    s = socket.socket()
    moved = s.dup()
    s.close()
    time.sleep(0.7)  # shim looks for sockets that were closed
    print(outcome(moved, UP))


def close_is_seen():
    server = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(server.getsockname(), timeout=20).close()
    print(server.accept()[0].recv(1))


def mode_first():
    path = os.environ["TMPDIR"] + "/mode%d" % os.getpid()
    server, client = socket.socket(AF_UNIX), socket.socket(AF_UNIX)
    server.bind(path)
    server.listen()
    os.fchmod(client.fileno(), 0o700)
    print(outcome(client, path))
    os.remove(path)


def next_name_server():
    s = socket.socket(type=socket.SOCK_DGRAM)
    for server in "192.0.2.1", "192.0.2.2":
        s.connect((server, 53))
        s.send(b"id\1\0\0\1\0\0\0\0\0\0\3web\4corp\4test\0\0\1\0\1")
        try:
            print(s.recvfrom(512)[1][0])
        except OSError as error:
            print(errno.errorcode[error.errno])


def own_name():
    print(socket.getfqdn() != "", socket.getnameinfo(socket.getaddrinfo(*UP)[0][4], 0)[1])


globals()[sys.argv[1]]()
