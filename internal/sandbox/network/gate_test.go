package network

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

const (
	listed     = harness.ResolverIP + ":1001" // the address has no name
	unlisted   = harness.ResolverIP + ":1002"
	nameServer = harness.ResolverIP + ":53"
)

type plugin struct {
	t        *testing.T
	in       io.Writer
	out      *bufio.Scanner
	pid      int
	attempts chan string
}

// launch starts a plugin under the filter, and returns the filter's listener.
func launch(t *testing.T, mode confine.GateMode, dir string) (*plugin, int) {
	harness.RequireOwnNetwork(t)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	theirs := os.NewFile(uintptr(pair[1]), "")
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"helper", fmt.Sprint(mode)}, Dir: dir}
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, []*os.File{theirs}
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
	return &plugin{t, in, bufio.NewScanner(out), cmd.Process.Pid, make(chan string, 4096)}, fds[0]
}

// start also reports what is allowed. A Config without lists or MayWrite is an audit's.
func start(t *testing.T, cfg Reach) *plugin {
	isAudit := len(cfg.Lists) == 0 && cfg.MayWrite == nil
	cfg.Mode = confine.GateMode{Enforces: !isAudit, Lists: len(cfg.Lists) > 0}
	cfg.Mode.Names = !cfg.Offline && (isAudit || !cfg.Lists.Allows("*"))
	if cfg.MayWrite == nil {
		cfg.MayWrite = func(string) bool { return true }
	}
	ended := make(chan error, 1)
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	p, listener := launch(t, cfg.Mode, cfg.OwnDir)
	cfg.Audit, cfg.Signals, cfg.Processes = true, new(Signals), func() []int { return []int{p.pid} }
	hold := cfg.Report
	cfg.Report = func(tid int, uses ...denial.Use) <-chan struct{} {
		p.attempts <- fmt.Sprint(uses[0].Kind, " ", uses[0].What, " ", uses[0].Refused)
		if hold != nil {
			return hold(tid, uses...)
		}
		return nil
	}
	go func() { ended <- Serve(listener, cfg) }()
	return p
}

func (p *plugin) try(command string) string {
	_, _ = fmt.Fprintln(p.in, command)
	require.True(p.t, p.out.Scan(), "the plugin has ended")
	return p.out.Text()
}

// expect checks what the plugin gets, and all that is reported.
func (p *plugin) expect(command, result string, attempts ...string) {
	p.t.Helper()
	assert.Equal(p.t, result, p.try(command), command)
	var got []string
	for len(p.attempts) > 0 {
		got = append(got, <-p.attempts)
	}
	assert.Equal(p.t, attempts, got, command)
}

func allowed(what string) string { return "connect " + what + " false" }
func refused(what string) string { return "connect " + what + " true" }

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
	const v6, closed = "[" + harness.ServerIPv6 + "]:1001", harness.ResolverIP + ":1003"
	p := start(t, Reach{Lists: policy.ConnectLists{{listed, v6, closed}}})
	p.expect("dial tcp "+listed, "hello", allowed(listed))
	p.expect("dial tcp "+v6, "hello", allowed("v6.example.test:1001"))
	p.expect("mapped "+listed, "ok", allowed(listed))
	p.expect("dial tcp "+closed, "ECONNREFUSED", allowed(closed))
	p.expect("dial tcp "+unlisted, "EACCES", refused(unlisted))
	p.expect("mapped "+unlisted, "EACCES", refused(unlisted))
	for _, to := range []string{listed, closed} {
		for _, flags := range []string{"0", fmt.Sprint(unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC)} {
			assert.Equal(t, tries["connect"](to, flags), p.try("connect "+to+" "+flags), "bare, and through the gate")
		}
	}
	assert.Equal(t, "ok", p.try("swap "+listed+" "+unlisted))
	assert.Zero(t, strays.Load())
}

func TestTheWaysRoundConnectAreClosed(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", unlisted)
	for _, list := range []policy.Destinations{{}, {"*"}} {
		p := start(t, Reach{Lists: policy.ConnectLists{list}})
		p.expect("fastopen "+unlisted, "EACCES EACCES EACCES", slices.Repeat([]string{"call MSG_FASTOPEN true"}, 3)...)
		p.expect("ring", "ENOSYS")
		p.expect("sourceroute", "EACCES EACCES EACCES EACCES ",
			slices.Repeat([]string{"call setsockopt(routing) true"}, 4)...)
		closed := []socketKind{{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_USERSOCK}}
		if os.Geteuid() == 0 {
			closed = append(closed, socketKind{unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP},
				socketKind{unix.AF_PACKET, unix.SOCK_DGRAM, 0})
		}
		for _, k := range closed {
			arguments := fmt.Sprintf("%d,%d,%d", k.family, k.kind, k.protocol)
			p.expect("socket "+arguments, "EACCES", "call socket("+arguments+") true")
		}
		p.expect(fmt.Sprintf("socket %d,%d,%d", unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_UDP), "EPROTONOSUPPORT")
		p.expect(fmt.Sprintf("socket %d,%d,%d", unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP), "ok")
		p.expect(fmt.Sprintf("socket %d,%d,%d", unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE), "ok")
		assert.Contains(t, p.try("install"), "only one seccomp listener")
	}
}

func TestFastOpenWithoutBlockingIsAConnect(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	p := start(t, Reach{Lists: policy.ConnectLists{{listed}}})
	p.expect("quickopen "+listed, "EINPROGRESS", allowed(listed))
	p.expect("quickopen "+unlisted, "EACCES", refused(unlisted))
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
	const unseen = "unknown a 32-bit program can't run under connect, or use sockets under a policy true"
	start(t, Reach{}).expect("run "+old, "false false ok", unseen, unseen)
	start(t, Reach{Lists: policy.ConnectLists{{"*"}}}).expect("run "+old, " signal: killed", unseen)
}

func TestUDPAndTheWholeNetworkNeedAStar(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "udp", ":53")
	greet(t, "tcp", ":1001")
	p := start(t, Reach{Lists: policy.ConnectLists{{"*"}, {harness.ServerIP}}})
	p.expect("udp "+harness.ServerIP+":53", "EACCES EACCES ok", refused("*"), refused("*")) // such a connect picks a route
	p.try("write " + harness.ServerIP + ":53")
	assert.Equal(t, refused("*"), <-p.attempts)

	p = start(t, Reach{Lists: policy.ConnectLists{{"*"}}})
	p.expect("udp "+nameServer, "ok ok ok")
	p.expect("dial tcp "+listed, "hello", allowed(listed))
	p.expect("dial tcp 127.0.0.1:1001", "EACCES", refused("127.0.0.1:1001"))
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
	cfg := Reach{
		Lists: policy.ConnectLists{{"*", dir + "/listed", dir + "/vetoed"}}, OwnDir: dir + "/own", HostDir: dir,
		MayWrite: func(path string) bool { return !strings.HasSuffix(path, "vetoed") },
	}
	p := start(t, cfg)
	p.expect("dial unix a", "hello")
	p.expect("dial unix /proc/self/cwd/a", "hello")
	p.expect("dial unix ../plugin1", "hello")
	p.expect("dial unix "+dir+"/listed", "hello", allowed(dir+"/listed"))
	p.expect("dial unix absent", "ENOENT")
	p.expect("dial unix .", "ECONNREFUSED")
	p.expect("dial unix link", "EACCES", refused(dir+"/docker"))
	p.expect("dial unix ../own-not", "EACCES", refused(dir+"/own-not"))
	p.expect("dial unix ../vetoed", "EACCES", "write "+dir+"/vetoed true")
	p.expect("dial unix @abstract", "EACCES", refused("@abstract"))
	p.expect("dial unix @unused", "ECONNREFUSED")

	cfg.Lists = nil
	p = start(t, cfg)
	p.expect("dial unix link", "hello", allowed(dir+"/docker"))
	p.expect("dial unix ../vetoed", "EACCES", "write "+dir+"/vetoed true")
	p.expect("dial unix @abstract", "EACCES", refused("@abstract"))
	p.expect("ring", "ENOSYS")
}

func TestAnAbstractNameIsLookedUpInTheSocketsOwnNetwork(t *testing.T) {
	harness.NeedRoot(t) // for the plugin to make a network
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "unix", "@abstract")
	p := start(t, Reach{Lists: policy.ConnectLists{{}}})
	p.expect("move @abstract", "EACCES ok", refused("@abstract"))
}

func TestAHeldDenialDelaysNoOtherCall(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	release := make(chan struct{})
	defer close(release)
	p := start(t, Reach{Lists: policy.ConnectLists{{listed}}, Report: func(_ int, uses ...denial.Use) <-chan struct{} {
		if uses[0].Refused {
			return release
		}
		return nil
	}})
	p.try("hang " + unlisted)
	assert.Equal(t, refused(unlisted), <-p.attempts)
	p.expect("dial tcp "+listed, "hello", allowed(listed))
}

func TestAPortIsThePluginsOwnOnlyWhileNobodyElseListensThere(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	p := start(t, Reach{Lists: policy.ConnectLists{{}}})
	p.expect("listen 127.0.0.2:1001", "ok")
	p.expect("dial tcp 127.0.0.1:1001", "ECONNREFUSED")
	greet(t, "tcp", "127.0.0.1:1001")
	p.expect("dial tcp 127.0.0.1:1001", "EACCES", refused("127.0.0.1:1001"))
}

func TestAPortStopsBeingThePluginsOwnWithItsListener(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	p := start(t, Reach{Lists: policy.ConnectLists{{}}})
	for address, how := range map[string]string{"127.0.0.1:1001": "close", "127.0.0.1:1002": "shutdown"} {
		p.expect("serve "+address+" "+how, "ok")
		greet(t, "tcp", address)
		p.expect("dial tcp "+address, "EACCES", refused(address))
	}
}

func TestAUnixDatagramReachesOnlyAListedSocket(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	dir, servers := t.TempDir(), map[string]net.PacketConn{}
	for _, name := range []string{"listed", "other"} {
		server, err := net.ListenPacket("unixgram", dir+"/"+name)
		require.NoError(t, err)
		servers[name] = server
	}
	p := start(t, Reach{Lists: policy.ConnectLists{{dir + "/listed"}}, OwnDir: t.TempDir()})
	p.expect("datagrams "+dir+"/other", "EACCES EPIPE EACCES EPIPE",
		slices.Repeat([]string{refused(dir + "/other")}, 2)...)
	p.expect("datagrams "+dir+"/listed", "ok EPIPE ok ok", slices.Repeat([]string{allowed(dir + "/listed")}, 2)...)
	p.expect("datagrampair "+dir+"/other", "ok")
	buffer := make([]byte, 10)
	for _, want := range []string{"sendto", "write"} {
		n, _, err := servers["listed"].ReadFrom(buffer)
		require.NoError(t, err)
		assert.Equal(t, want, string(buffer[:n]))
	}
	require.NoError(t, servers["other"].SetDeadline(time.Now().Add(100*time.Millisecond)))
	_, _, err := servers["other"].ReadFrom(buffer)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestTheGateHoldsABoundedNumberOfSockets(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	p := start(t, Reach{Lists: policy.ConnectLists{{}}})
	open := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	p.expect("abandon 0", "ok")
	before := open()
	p.expect(fmt.Sprint("abandon ", 2*maxDescriptors), "ok")
	harness.Eventually(t, "the copies of closed sockets are closed", func() bool { return open() <= before+1 })

	assert.Equal(t, fmt.Sprint(descriptorLimit(), " ENOBUFS"), p.try("hoard"))
	assert.Regexp(t, "^unknown the plugin has more than .* sockets waiting", <-p.attempts)
}

func TestAHangingConnectDelaysNoOther(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	const stuck = harness.ResolverIP + ":1003"
	harness.DropPackets(t, stuck)
	p := start(t, Reach{Lists: policy.ConnectLists{{harness.ResolverIP}}})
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
	greet(t, "udp", listed)
	greet(t, "unix", "@abstract")
	harness.StartDNS(t, harness.Zone{"db.test": harness.ServerIP})
	p := start(t, Reach{})
	p.expect("dial tcp 127.0.0.1:1001", "hello", allowed("127.0.0.1:1001"))
	p.expect("dial unix @abstract", "hello", allowed("@abstract"))
	p.expect("udp "+listed, "ok ok ok", allowed("*"), allowed("*"))
	p.try("write " + listed)
	assert.Equal(t, allowed("*"), <-p.attempts)
	p.expect("datagrampair", "ok")
	p.expect("dial tcp4 db.test:1001", "hello", allowed("db.test"), allowed("db.test:1001"))
}

func TestWithoutItsGateAPluginHasNoNetwork(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	greet(t, "tcp", listed)
	p, listener := launch(t, confine.GateMode{Enforces: true, Lists: true}, "")
	sock.Close(listener)
	p.expect("dial tcp "+listed, "ENOSYS")
}
