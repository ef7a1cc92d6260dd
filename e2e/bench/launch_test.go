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

	"github.com/plugin-shim/plugin-shim/internal/harness"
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
	names := []string{"bare", "shim"}
	for _, plugin := range [][2]string{
		{"a Go program that only listens", harness.Fake(t)},
		{"a trivial go-plugin plugin", harness.Build(t, "plugin", "e2e/fixtures/pair", "./plugin")},
	} {
		argv := map[string][]string{"bare": {plugin[1]}, "shim": {harness.Shim(t), "wrap", plugin[1]}}
		times := samples{}
		interleave(10**rounds, names, func(name string) { times.add(name, toHandshake(b, argv[name]...)) })
		times.print("Launch to handshake of "+plugin[0]+", ms", names, "shim")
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

func BenchmarkTerraformPlan(t *testing.B) {
	b, tf := harness.New(t, 40), harness.Terraform(t)
	b.Init(tf, strings.Replace(harness.LocalFile, `"hello.txt"`, "\"${count.index}.txt\"\n  count = 500", 1), harness.LocalProvider(t))
	argv := map[string][]string{"bare": {tf, "plan"}, "shim": b.Shim(nil, tf, "plan"), "direct": b.Shim([]string{"--transport=direct"}, tf, "plan")}
	names, times := []string{"bare", "shim", "direct"}, samples{}
	interleave(*rounds, names, func(name string) {
		start := time.Now()
		require.Contains(t, b.Must(argv[name]...).Stdout, "500 to add")
		times.add(name, time.Since(start).Seconds())
	})
	times.print("Terraform 1.3.9, plan of 500 resources, s", names, "shim")
}

func BenchmarkSize(t *testing.B) {
	info, err := os.Stat(harness.Shim(t))
	require.NoError(t, err)
	fmt.Printf("\nStripped binary: %.2f MiB\n", float64(info.Size())/(1<<20))
}
