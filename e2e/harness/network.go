package harness

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The addresses that loopback has in a test's own network, besides the usual ones.
const (
	ServerIP   = "192.0.2.1"
	ResolverIP = "192.0.2.2" // the name server, where nothing listens without StartDNS
	ServerIPv6 = "2001:db8::1"
)

// networkFiles take the place of the machine's files in /etc.
var networkFiles = map[string]string{
	"hosts": "127.0.0.1 localhost loopback.example.test\n::1 localhost\n" +
		ServerIP + " api.example.test other.example.test a.b.example.test mock.amazonaws.com\n" +
		ServerIPv6 + " v6.example.test\n",
	"resolv.conf":   "nameserver " + ResolverIP + "\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}

const (
	// filesVariable names a directory with networkFiles. It tells a test binary
	// to set up its new namespaces and execute itself again with insideVariable.
	filesVariable  = "HARNESS_NETWORK_FILES"
	insideVariable = "HARNESS_IN_OWN_NETWORK"
)

// InOwnNetwork runs the calling test or benchmark again, in a process whose
// network has only loopback. It returns true once that process has ended, and
// false inside it:
//
//	if InOwnNetwork(t) {
//		return
//	}
//
// Inside, the test has the same user, and only the names in networkFiles resolve.
// Anyone may listen below port 1024. In a container whose /proc/sys is read-only, the
// test keeps the capability for that. Build and Tool still work: the process outside does that for it.
func InOwnNetwork(t testing.TB) bool {
	t.Helper()
	if outside != nil {
		t.Cleanup(func() { outside.tellEnd(t) })
		return false
	}
	files := t.TempDir()
	for name, content := range networkFiles {
		require.NoError(t, os.WriteFile(files+"/"+name, []byte(content), 0o644))
		require.NoError(t, os.Chmod(files+"/"+name, 0o644)) // whatever the umask
	}
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, flagsForOnly(t)...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isProxySetting), filesVariable+"="+files)
	cmd.SysProcAttr = newNamespaces()
	_, isBenchmark := t.(*testing.B)
	cmd.Stdout = testLog{t}
	if isBenchmark {
		cmd.Stdout = os.Stdout
	}
	cmd.Stderr = cmd.Stdout

	end, err := runAndServe(t, cmd)
	require.NoError(t, err, "the test failed in its own network")
	require.NotNil(t, end, "the test did not run in its own network")
	// A benchmark has printed its results, and this process has measured nothing.
	if end.Skipped || isBenchmark {
		t.SkipNow()
	}
	return true
}

// RequireOwnNetwork stops a test that has not called InOwnNetwork.
func RequireOwnNetwork(t testing.TB) {
	t.Helper()
	require.NotNil(t, outside, "this test has to start with harness.InOwnNetwork")
}

// DropPackets makes an IPv4 address of the test's own network ignore new connections, as a full backlog does.
func DropPackets(t testing.TB, address string) {
	t.Helper()
	RequireOwnNetwork(t)
	to := netip.MustParseAddrPort(address)
	at := &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	server, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(server) })
	require.NoError(t, errors.Join(unix.Bind(server, at), unix.Listen(server, 0)))
	first, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = first.Close() })
}

// runAndServe runs the test's process and stages the programs that it asks for.
// It returns how the test said that it ended, or nil.
func runAndServe(t testing.TB, cmd *exec.Cmd) (end *ending, err error) {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	cmd.ExtraFiles = []*os.File{theirs}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		_ = ours.Close()
		Skip(t, "can't make a network namespace: %s", err.Error())
	}
	// This also runs when staging fails or skips. The process then gets no answer, and ends.
	defer func() {
		_ = ours.Close()
		err = errors.Join(err, cmd.Wait())
	}()
	for requests := json.NewDecoder(ours); ; {
		var r request
		if err := requests.Decode(&r); errors.Is(err, io.EOF) {
			return end, nil
		} else if err != nil {
			return end, err
		}
		if r.End != nil {
			end = r.End
		} else if err := json.NewEncoder(ours).Encode(r.stage(t)); err != nil {
			return end, err
		}
	}
}

func isProxySetting(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return strings.HasSuffix(strings.ToLower(name), "_proxy")
}

// flagsForOnly returns this test binary's flags, narrowed to one test.
func flagsForOnly(t testing.TB) (flags []string) {
	kept := []string{"test.benchmem", "test.benchtime", "test.parallel", "test.short", "test.skip", "test.timeout"}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") || slices.Contains(kept, f.Name) {
			flags = append(flags, "-"+f.Name+"="+f.Value.String())
		}
	})
	selector := "test.run"
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		selector, flags = "test.bench", append(flags, "-test.run=^$")
	}
	var levels []string
	for name := range strings.SplitSeq(t.Name(), "/") {
		levels = append(levels, "^"+regexp.QuoteMeta(name)+"$")
	}
	if asked := strings.Split(flag.Lookup(selector).Value.String(), "/"); len(asked) > len(levels) {
		levels = append(levels, asked[len(levels):]...) // the choice of subtests
	}
	return append(flags, "-"+selector+"="+strings.Join(levels, "/"), fmt.Sprint("-test.v=", testing.Verbose()))
}

func newNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_NET_BIND_SERVICE}
	}
	return attr
}

func init() {
	if files := os.Getenv(filesVariable); files != "" {
		fmt.Fprintln(os.Stderr, "can't set up the test's own network:", enterNetwork(files))
		os.Exit(1)
	}
	if os.Getenv(insideVariable) != "" {
		const firstExtraFile = 3
		_ = os.Unsetenv(insideVariable)
		unix.CloseOnExec(firstExtraFile)
		outside = &outerProcess{socket: os.NewFile(firstExtraFile, "outer process")}
	}
}

// enterNetwork sets up the new namespaces, and executes the test binary again
// without the capabilities that a user needed for that. It returns only errors.
func enterNetwork(files string) error {
	if err := errors.Join(replaceNetworkFiles(files), raiseLoopback()); err != nil {
		return err
	}
	err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	if err != nil && !errors.Is(err, unix.EROFS) {
		return err
	}
	if os.Geteuid() != 0 {
		var kept [2]unix.CapUserData
		if err != nil {
			const listen = 1 << unix.CAP_NET_BIND_SERVICE
			kept[0] = unix.CapUserData{Effective: listen, Permitted: listen, Inheritable: listen}
		}
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &kept[0]); err != nil {
			return err
		}
	}
	_ = os.Unsetenv(filesVariable)
	return unix.Exec(os.Args[0], os.Args, append(os.Environ(), insideVariable+"=1"))
}

func replaceNetworkFiles(files string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	// nscd would look names up in the machine's network.
	sources := map[string]string{"/var/run/nscd/socket": "/dev/null"}
	for name := range networkFiles {
		sources["/etc/"+name] = files + "/" + name
	}
	for target, source := range sources {
		if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("mounting on %s: %w", target, err)
		}
	}
	return nil
}

const loopbackIndex = 1 // in every network namespace

func raiseLoopback() error {
	up := unix.IfInfomsg{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}
	err := changeNetwork(unix.RTM_SETLINK, up, nil)
	for _, text := range []string{ServerIP, ResolverIP, ServerIPv6} {
		ip := netip.MustParseAddr(text)
		address := unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: uint8(ip.BitLen()), Index: loopbackIndex}
		if ip.Is6() {
			address.Family, address.Flags = unix.AF_INET6, unix.IFA_F_NODAD
		}
		local := encode(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + ip.BitLen()/8), Type: unix.IFA_LOCAL})
		err = errors.Join(err, changeNetwork(unix.RTM_NEWADDR, address, append(local, ip.AsSlice()...)))
	}
	return err
}

// changeNetwork sends the kernel one netlink request, and returns its answer.
func changeNetwork[T unix.IfInfomsg | unix.IfAddrmsg](kind uint16, subject T, attributes []byte) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	body := append(encode(subject), attributes...)
	const flags = unix.NLM_F_REQUEST | unix.NLM_F_ACK
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags}
	if _, err := unix.Write(fd, append(encode(header), body...)); err != nil {
		return err
	}
	answer := make([]byte, 4096)
	if _, err := unix.Read(fd, answer); err != nil {
		return err
	}
	if errno := -int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); errno != 0 {
		return fmt.Errorf("setting up loopback: %w", unix.Errno(errno))
	}
	return nil
}

func encode[T unix.NlMsghdr | unix.IfInfomsg | unix.IfAddrmsg | unix.RtAttr](value T) []byte {
	encoded, _ := binary.Append(nil, binary.NativeEndian, value)
	return encoded
}

// testLog writes to a test's log.
type testLog struct{ t testing.TB }

func (l testLog) Write(text []byte) (int, error) {
	l.t.Log(strings.TrimSuffix(string(text), "\n"))
	return len(text), nil
}
