package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// terraform initialises a configuration for Terraform 1.3.9 and local 2.3.0.
func terraform(b *harness.Box, config string) string {
	tf := harness.Terraform(b.T)
	b.Init(tf, config, harness.LocalProvider(b.T))
	return tf
}

const (
	platform = "linux_" + runtime.GOARCH
	// providerFile is below a plugin directory, and providerPath is where Terraform runs it.
	providerFile = "/registry.terraform.io/hashicorp/local/2.3.0/" + platform + "/terraform-provider-local_v2.3.0"
	providerPath = ".terraform/providers" + providerFile
)

// withProvider initialises harness.LocalFile with a provider of this content.
// It returns Terraform and the provider's real path.
func withProvider(b *harness.Box, content string) (tf, provider string) {
	tf = harness.Terraform(b.T)
	provider = b.Write("mirror"+providerFile, content)
	b.Init(tf, harness.LocalFile, b.Path("mirror"))
	return tf, provider
}

func realProvider(t testing.TB) string {
	return harness.LocalProvider(t) + providerFile
}

// crossBuild builds a file, or a package of this repository, for another platform.
func crossBuild(b *harness.Box, goos, goarch, source string) string {
	program := b.Path(goos + "-" + goarch)
	build := exec.Command("go", "build", "-ldflags=-s", "-o", program, source)
	build.Dir, build.Env = harness.Root(), append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(b.T, err, "%s", out)
	return program
}

// provisioner is a configuration that runs a command during apply.
func provisioner(name, arguments string) string {
	return fmt.Sprintf("resource \"local_file\" %q {\n filename = \"%[1]s.txt\"\n content = \"x\"\n"+
		" provisioner \"local-exec\" {\n%s\n }\n}\n", name, arguments)
}

var apply = []string{"apply", "-auto-approve", "-no-color"}

// fakeHost runs the fake host and plugin under `shim run`.
func fakeHost(b *harness.Box, flags []string, hostArgs ...string) []string {
	return b.Shim(append([]string{"--host", "fake"}, flags...),
		slices.Concat([]string{harness.Fake(b.T), "host"}, hostArgs)...)
}

// holdHost starts the fake host and waits until it has used its plugin.
func holdHost(b *harness.Box, flags []string, hostArgs ...string) (host *harness.Process, wrapper int,
	plugin harness.Plugin) {
	host = b.Start(fakeHost(b, flags, append([]string{"-hold"}, hostArgs...)...)...)
	wrapper, err := strconv.Atoi(host.Line())
	require.NoError(b.T, err)
	plugin = host.Plugin()
	require.Equal(b.T, "ok", host.Line())
	return host, wrapper, plugin
}

// release lets a held host go on.
func release(host *harness.Process) { _, _ = io.WriteString(host.Input, "\n") }

// sandbox is bubblewrap with nothing writable but what args add.
func sandbox(t testing.TB, args ...string) []string {
	return slices.Concat([]string{
		harness.Need(t, "bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--remount-ro", "/dev",
	}, args, []string{"--"})
}

func denying(t testing.TB, what string, argv ...string) []string {
	return append([]string{harness.Fake(t), "deny", what}, argv...)
}

func flags(words ...string) []string { return words }

func dial(t testing.TB, address string) *net.UnixConn {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

var errCorrupt = errors.New("corrupt stream")

// echo sends seeded bytes, half-closes, and compares all that comes back.
func echo(conn *net.UnixConn, seed uint64, size int) error {
	defer func() { _ = conn.Close() }()
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	if err == nil && !bytes.Equal(sent, got) {
		err = fmt.Errorf("%w: sent %d bytes, got %d", errCorrupt, size, len(got))
	}
	return err
}

func readFile(t testing.TB, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func exists(path string) func() bool {
	return func() bool { _, err := os.Lstat(path); return err == nil }
}

func descriptors(pid int) int {
	fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(fds)
}

// requireAtRest waits for a tenth of a second in which no thread of the process
// runs at all, which one that spins never has.
func requireAtRest(t testing.TB, pid int) {
	t.Helper()
	harness.Eventually(t, "the process never comes to rest", func() bool {
		cpu, runs := harness.SchedStat(pid)
		time.Sleep(100 * time.Millisecond)
		cpuAfter, runsAfter := harness.SchedStat(pid)
		return cpu > 0 && cpu == cpuAfter && runs == runsAfter
	})
}

func matches(pattern, text string) []string {
	return regexp.MustCompile(pattern).FindAllString(text, -1)
}

func number(t testing.TB, text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

// goHost returns e2e/fixtures/gohost.
func goHost(t testing.TB) string { return harness.Build(t, "gohost", "e2e/fixtures/gohost") }

// releasedGoHost is goHost, built with a release's package launcher.
func releasedGoHost(t testing.TB, release harness.Release) string {
	return harness.Build(t, "gohost-"+string(release), release.Source(t), harness.Root()+"/e2e/fixtures/gohost/main.go")
}
