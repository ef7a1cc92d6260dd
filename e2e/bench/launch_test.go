package bench

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// toHandshake returns the milliseconds from a launch to its first line.
func toHandshake(b *harness.Box, argv ...string) float64 {
	cmd := b.Command(argv...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(b.T, err)
	_, err = cmd.StderrPipe()
	require.NoError(b.T, err)
	start := time.Now()
	require.NoError(b.T, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	elapsed := time.Since(start)
	require.NoError(b.T, err)
	require.Contains(b.T, line, "|unix|")
	require.NoError(b.T, cmd.Process.Signal(syscall.SIGTERM))
	_ = cmd.Wait()
	return float64(elapsed) / 1e6
}

func BenchmarkLaunch(t *testing.B) {
	b := harness.New(t, 40)
	b.Setenv("PAIR_COOKIE=pair")
	policy := b.Write("policy.toml", benchPolicy+stopKey+"env = [\"PAIR_COOKIE\"]\n")
	for _, plugin := range [][2]string{
		{"a Go program that only listens", harness.Fake(t)},
		{"a trivial go-plugin plugin", harness.Build(t, "plugin", "e2e/fixtures/pair", "./plugin")},
	} {
		names, argv := []string{"bare"}, map[string][]string{"bare": {plugin[1]}}
		for _, build := range builds(t) {
			names = append(names, build.name, withPolicy(build.name))
			argv[build.name] = []string{build.path, "wrap", plugin[1]}
			argv[withPolicy(build.name)] = []string{build.path, "wrap", "--policy", policy, plugin[1]}
		}
		times := samples{}
		interleave(10**rounds, names, func(name string) { times.add(name, toHandshake(b, argv[name]...)) })
		times.print("Launch to handshake of "+plugin[0]+", ms", names, thisBuild)
		times.print("The same policy on each build, ms", policyNames(t), withPolicy(thisBuild))
	}
}

func BenchmarkCrowdedTmpdir(t *testing.B) {
	boxes := map[string]*harness.Box{"empty": harness.New(t, 40), "crowded": harness.New(t, 40)}
	for i := range 100_000 {
		require.NoError(t, os.WriteFile(fmt.Sprint(boxes["crowded"].Tmp, "/plugin", i), nil, 0o600))
	}
	syscall.Sync()
	names, times := []string{"empty", "crowded"}, samples{}
	interleave(10**rounds, names, func(name string) {
		times.add(name, toHandshake(boxes[name], harness.Shim(t), "wrap", harness.Fake(t)))
	})
	times.print("Launch to handshake with 100,000 other files in TMPDIR, ms", names, "crowded")
}

// BenchmarkFootprint looks at shim's processes in the middle of a real apply.
func BenchmarkFootprint(t *testing.B) {
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, localFiles(300, "")+`resource "local_file" "last" {
  filename   = "last"
  content    = ""
  depends_on = [local_file.f]
  provisioner "local-exec" { command = "touch started; until [ -e go ]; do sleep 0.05; done" }
}`, "local")
	for i := range 5000 {
		b.Env = append(b.Env, fmt.Sprintf("SERVICE_%d_PORT=tcp://192.0.2.1:%[1]d", i))
	}
	b.Setenv("TF_LOG=trace", "TF_LOG_PATH=trace.log")
	host := b.Command(b.Shim(nil, tf, "apply", "-auto-approve")...)
	require.NoError(t, host.Start())
	harness.Eventually(t, "the provisioner never starts", func() bool {
		_, err := os.Stat(b.Path("started"))
		return err == nil
	})
	fmt.Println("\nAfter 300 resources with TF_LOG=trace and 5,000 variables")
	for _, pid := range b.Survivors() {
		if name := harness.Proc(pid, "Name"); strings.HasPrefix(name, "shim") {
			args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			fmt.Printf("  %-12s %-20s peak %.1f MiB, %s threads\n", name, strings.Split(string(args), "\x00")[1],
				float64(harness.ProcInt(pid, "VmHWM"))/1024, harness.Proc(pid, "Threads"))
		}
	}
	b.Write("go", "")
	require.NoError(t, host.Wait())
}

func BenchmarkSize(t *testing.B) {
	info, err := os.Stat(harness.Shim(t))
	require.NoError(t, err)
	fmt.Printf("\nStripped binary: %.2f MiB\n", float64(info.Size())/(1<<20))
}
