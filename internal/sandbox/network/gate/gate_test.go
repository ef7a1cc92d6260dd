package gate

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

const (
	listed     = harness.ServerIP + ":1001"
	unlisted   = harness.ServerIP + ":1002"
	nameServer = harness.ResolverIP + ":53"
	tunnelled  = "HTTP/1.1 200 OK hello"
)

type plugin struct {
	t        *testing.T
	in       io.Writer
	out      *bufio.Scanner
	attempts chan Attempt
}

// launch starts a plugin under the filter, and returns the filter's listener.
func launch(t *testing.T, mode confine.GateMode, dir string) (*plugin, int) {
	harness.RequireOwnNetwork(t)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	theirs := os.NewFile(uintptr(pair[1]), "")
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"helper", fmt.Sprint(mode)}, Dir: dir, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs}}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	require.NoError(t, cmd.Start())
	require.NoError(t, theirs.Close())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	control := make([]byte, unix.CmsgSpace(4))
	_, _, _, _, err = unix.Recvmsg(pair[0], []byte{0}, control, unix.MSG_CMSG_CLOEXEC)
	require.NoError(t, err)
	messages, err := unix.ParseSocketControlMessage(control)
	require.NoError(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	require.NoError(t, err)
	return &plugin{t, in, bufio.NewScanner(out), make(chan Attempt, 4096)}, fds[0]
}

func start(t *testing.T, cfg Config) *plugin {
	mode := confine.GateListed
	if len(cfg.Lists) == 0 {
		mode = confine.GateObserve
	} else if cfg.Lists.Allows("*") && !cfg.Offline {
		mode = confine.GateAnywhere
	}
	ended := make(chan error, 1)
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	p, listener := launch(t, mode, cfg.OwnDir)
	cfg.Report = func(a Attempt) { p.attempts <- a }
	go func() { ended <- Serve(listener, cfg) }()
	return p
}

func (p *plugin) try(command string) string {
	_, _ = fmt.Fprintln(p.in, command)
	require.True(p.t, p.out.Scan(), "the plugin has ended")
	return p.out.Text()
}

// expect checks what the plugin gets, and all that is reported.
func (p *plugin) expect(command, result string, attempts ...Attempt) {
	p.t.Helper()
	assert.Equal(p.t, result, p.try(command), command)
	var got []Attempt
	for len(p.attempts) > 0 {
		got = append(got, <-p.attempts)
	}
	assert.Equal(p.t, attempts, got, command)
}

func allowed(what string) Attempt { return Attempt{what, true, true} }
func refused(what string) Attempt { return Attempt{what, false, true} }

// greet runs a server that says hello, and counts its clients.
func greet(t *testing.T, network, address string) *atomic.Int32 {
	var clients atomic.Int32
	if network == "udp" {
		conn, err := net.ListenPacket(network, address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return nil
	}
	l, err := net.Listen(network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			clients.Add(1)
			_, _ = io.WriteString(conn, "hello")
			_ = conn.Close()
		}
	}()
	return &clients
}

func TestOnlyListedAddressesAreReached(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", ":1001")
	strays := greet(t, "tcp", ":1002")
	const v6, closed = "[" + harness.ServerIPv6 + "]:1001", harness.ServerIP + ":1003"
	p := start(t, Config{Lists: destination.Lists{{listed, v6, closed}}})
	p.expect("dial tcp "+listed, "hello", allowed(listed))
	p.expect("dial tcp "+v6, "hello", allowed(v6))
	p.expect("mapped "+listed, "ok", allowed(listed))
	p.expect("dial tcp "+closed, "ECONNREFUSED", allowed(closed))
	p.expect("connect "+closed, "ECONNREFUSED false false ECONNREFUSED", allowed(closed), allowed(closed))
	p.expect("connect "+listed, "ok false false EISCONN", allowed(listed))
	p.expect(fmt.Sprint("connect ", listed, " ", unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC), "EINPROGRESS true true EISCONN", allowed(listed))
	p.expect("dial tcp "+unlisted, "EACCES", refused(unlisted))
	p.expect("mapped "+unlisted, "EACCES", refused(unlisted))
	assert.Equal(t, "ENOTCONN", p.try("swap "+listed+" "+unlisted))
	assert.Zero(t, strays.Load())
}

func TestTheWaysRoundConnectAreClosed(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", unlisted)
	for _, list := range []destination.List{{}, {"*"}} {
		p := start(t, Config{Lists: destination.Lists{list}})
		p.expect("fastopen "+unlisted, "ENOTSUP ENOTSUP ENOTSUP")
		p.expect("ring", "ENOSYS")
		p.expect("sourceroute", "ENOPROTOOPT ENOPROTOOPT")
		p.expect("datagrampair", "EPROTONOSUPPORT")
		for _, s := range [][3]int{{unix.AF_UNIX, unix.SOCK_DGRAM}, {unix.AF_UNIX, unix.SOCK_RAW}, {unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP},
			{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP}, {unix.AF_INET6, unix.SOCK_STREAM, unix.IPPROTO_SCTP}, {unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP},
			{unix.AF_PACKET, unix.SOCK_DGRAM}, {unix.AF_VSOCK, unix.SOCK_STREAM}, {unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_USERSOCK}} {
			p.expect(fmt.Sprintf("socket %d,%d,%d", s[0], s[1], s[2]), "EPROTONOSUPPORT")
		}
		p.expect(fmt.Sprintf("socket %d,%d,%d", unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE), "ok")
		assert.Contains(t, p.try("install"), "only one seccomp listener")
	}
}

func TestA32BitProgramIsEnded(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	old := t.TempDir() + "/old"
	build := exec.Command("go", "build", "-o", old, "./testdata/old")
	build.Env = append(os.Environ(), "GOARCH=386")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	if exec.Command(old).Run() != nil {
		harness.Skip(t, "this %s kernel runs no i386 programs", runtime.GOARCH)
	}
	start(t, Config{}).expect("run "+old, "false false ok")
	start(t, Config{Lists: destination.Lists{{"*"}}}).expect("run "+old, " signal: bad system call")
}

func TestUDPAndTheWholeNetworkNeedAStar(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "udp", ":53")
	greet(t, "tcp", ":1001")
	p := start(t, Config{Lists: destination.Lists{{"*"}, {harness.ServerIP}}})
	p.expect("udp "+harness.ServerIP+":53", "EACCES ok EPIPE", refused("*")) // Go picks a route with such a connect
	assert.Regexp(t, "^EACCES EACCES E", p.try("udp "+nameServer))
	assert.Len(t, p.attempts, 2)

	p = start(t, Config{Lists: destination.Lists{{"*"}}})
	p.expect("udp "+nameServer, "ok ok ok", allowed("*"))
	p.expect("dial tcp "+listed, "hello", allowed(listed))
	p.expect("dial tcp 127.0.0.1:1001", "EACCES", refused("127.0.0.1:1001"))

	p = start(t, Config{Lists: destination.Lists{{"*"}}, Offline: true})
	p.expect("dial tcp "+listed, "ENETUNREACH")
	assert.Regexp(t, "^ENETUNREACH ENETUNREACH E", p.try("udp "+nameServer))
	p.expect("proxy api.example.test:1001", "EACCES", refused(destination.ProxyAddress))
}

func TestSocketFilesAreJudgedByTheirRealPaths(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	t.Chdir(t.TempDir())
	dir, err := unix.Getwd()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir("own", 0o700))
	for _, name := range []string{"own/a", "own-not", "plugin1", "listed", "vetoed", "docker", "@abstract"} {
		greet(t, "unix", name)
	}
	require.NoError(t, os.Symlink(dir+"/docker", "own/link"))
	p := start(t, Config{Lists: destination.Lists{{"*", dir + "/listed", dir + "/vetoed"}}, Offline: true, OwnDir: dir + "/own", HostDir: dir,
		MaySocket: func(path string) bool { return !strings.HasSuffix(path, "vetoed") }})
	p.expect("dial unix a", "hello")
	p.expect("dial unix /proc/self/cwd/a", "hello")
	p.expect("dial unix ../plugin1", "hello")
	p.expect("dial unix "+dir+"/listed", "hello", allowed(dir+"/listed"))
	p.expect("dial unix absent", "ENOENT")
	p.expect("dial unix /", "ECONNREFUSED")
	p.expect("dial unix link", "EACCES", refused(dir+"/docker"))
	p.expect("dial unix ../own-not", "EACCES", refused(dir+"/own-not"))
	p.expect("dial unix ../vetoed", "EACCES", refused(dir+"/vetoed"))
	p.expect("dial unix @abstract", "EACCES", refused("@abstract"))
}

func TestEachPluginHasItsOwnProxy(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	const name = "api.example.test:1001"
	p, other := start(t, Config{Lists: destination.Lists{{name}}}), start(t, Config{Lists: destination.Lists{{}}})
	p.expect("proxy "+name, tunnelled, Attempt{What: name, Allowed: true})
	assert.Contains(t, other.try("proxy "+name), "403")
	assert.Equal(t, Attempt{What: name}, <-other.attempts)
	assert.Equal(t, "ECONNREFUSED", greeting("tcp", destination.ProxyAddress, ""))
	p.expect("mapped "+destination.ProxyAddress, "ok")
	assert.Equal(t, "1000", p.try("many "+name))
}

func TestAHangingConnectDelaysNoOther(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	// A server with a full backlog ignores new clients.
	const stuck = harness.ServerIP + ":1003"
	full := newSocket(unix.SOCK_STREAM | unix.SOCK_CLOEXEC)
	require.NoError(t, unix.Bind(full, inet(stuck)))
	require.NoError(t, unix.Listen(full, 0))
	require.NoError(t, unix.Connect(newSocket(unix.SOCK_STREAM|unix.SOCK_CLOEXEC), inet(stuck)))
	p := start(t, Config{Lists: destination.Lists{{harness.ServerIP}}})
	for range 100 {
		p.try("hang " + stuck)
		<-p.attempts
	}
	p.expect("dial tcp "+listed, "hello", allowed(listed))
	assert.Less(t, harness.ProcInt(os.Getpid(), "Threads"), 100)
}

func TestAnAuditRefusesNothing(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", ":1001")
	greet(t, "udp", nameServer)
	greet(t, "unix", "@abstract")
	p := start(t, Config{})
	p.expect("dial tcp 127.0.0.1:1001", "hello", allowed("127.0.0.1:1001"))
	p.expect("dial unix @abstract", "hello", allowed("@abstract"))
	p.expect("udp "+nameServer, "ok ok ok", allowed("*"), allowed("*"))
	p.expect("datagrampair", "ok")
	p.expect("proxy api.example.test:1001", tunnelled, Attempt{What: "api.example.test:1001", Allowed: true})
}

func TestWithoutItsGateAPluginHasNoNetwork(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	p, listener := launch(t, confine.GateListed, "")
	sock.Close(listener)
	p.expect("dial tcp "+listed, "ENOSYS")
}
