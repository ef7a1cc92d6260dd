package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

var sdkConfigs = map[string]string{
	"framework": `resource "sdk_rules" "r" {}`,
	"sdkv2":     `resource "sdk_legacy" "l" {}`,
	"muxed":     "resource \"sdk_rules\" \"r\" {}\nresource \"sdk_legacy\" \"l\" {}",
}

// providerLines returns the level and the place in the source of each line that a
// provider logged. How often the host calls it may vary, so repeats are dropped.
func providerLines(log string) (lines []string) {
	caller := regexp.MustCompile(`@caller"?[=:]"?([^\s"]+)`)
	level := regexp.MustCompile(`\[[A-Z]+\] +provider|"@level":"\w+"`)
	for line := range strings.Lines(log) {
		if m := caller.FindStringSubmatch(line); m != nil {
			lines = append(lines, level.FindString(line)+m[1])
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func TestEveryLogLineThatShowsBareStillShows(t *testing.T) {
	t.Parallel()
	for kind, config := range sdkConfigs {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			harness.EachHost(t, func(t *testing.T, tf string) {
				b := harness.New(t, 40)
				b.InitSDK(tf, kind, config)
				settings := []string{"TF_LOG=Debug", "TF_LOG=error TF_LOG_PROVIDER=warn"}
				if kind == "muxed" {
					settings = append(settings, "TF_LOG=trace", "TF_LOG=json", "TF_LOG=1", "TF_LOG_PROVIDER=info TF_LOG_CORE=off",
						"TF_LOG=debug TF_LOG_SDK=error", "TF_LOG=info TF_LOG_PROVIDER_MUXED=error", "TF_LOG=warn TF_LOG_PATH=log",
						"TF_TEMP_LOG_PATH=log")
				}
				for _, setting := range settings {
					shown := func(argv ...string) []string {
						b.Write("log", "")
						return providerLines(b.Must(slices.Concat([]string{"env"}, strings.Fields(setting), argv)...).Stderr +
							b.Read("log"))
					}
					bare := shown(tf, "plan")
					require.True(t, len(bare) > 0 || strings.HasPrefix(setting, "TF_TEMP"), setting)
					require.Equal(t, bare, shown(b.Shim(nil, tf, "plan")...), setting)
				}

				b.Setenv("SDK_PANIC=the provider gives up")
				for _, setting := range []string{"TF_LOG=", "TF_LOG=debug TF_LOG_PATH=log"} {
					if setting == "TF_LOG=" && tf == harness.OpenTofu(t) {
						continue // it shows a trace only in its log
					}
					for _, plan := range [][]string{{tf, "plan"}, b.Shim(nil, tf, "plan")} {
						b.Write("log", "")
						shown := b.RunThroughCrash(slices.Concat([]string{"env"}, strings.Fields(setting), plan)...).Stderr +
							b.Read("log")
						require.Contains(t, shown, "panic: the provider gives up", "%s %s", setting, plan)
						require.Contains(t, shown, "main.speak", "%s %s", setting, plan)
					}
				}
			})
		})
	}
}

func TestLogsThatNobodyReadsAreNotWritten(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitSDK(tf, "muxed", sdkConfigs["muxed"])
	written := func(mode ...string) []string {
		_ = os.Remove(b.Path("stderr"))
		b.Must(b.Shim(append(mode, "--wrapper", b.Script("wrapper", `exec "$@" 2>>stderr`)), tf, "plan")...)
		return providerLines(b.Read("stderr"))
	}
	require.Empty(t, written())
	require.Greater(t, len(written("--keep-logs")), 20)
	b.Setenv("TF_LOG_CORE=trace")
	require.Empty(t, written())
	b.Setenv("TF_LOG_SDK=trace")
	require.Greater(t, len(written()), 20, "the user's level stays")
}

// A batch is a span of time, so the bound on the writes grows with the time that
// the plugin took, however slow the machine is.
func TestStderrIsPassedOnInBatches(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	wrapper := b.Start(harness.Shim(t), b.Write("plugin", `#!/bin/bash
echo '1|5|tcp|127.0.0.1:1'; read -r
start=${EPOCHREALTIME/.}; for ((i = 0; i < 5000; i++)); do echo line >&2; for ((j = 0; j < 20; j++)); do :; done; done
echo $(((${EPOCHREALTIME/.} - start) / 1000)); read -r`))
	wrapper.Line()
	release(wrapper)
	milliseconds := number(t, wrapper.Line())
	counters := readFile(t, fmt.Sprintf("/proc/%d/io", wrapper.Process.Pid))
	writes := number(t, regexp.MustCompile(`syscw: (\d+)`).FindStringSubmatch(counters)[1])
	require.Less(t, writes, 50+milliseconds)
	release(wrapper)
	wrapper.Status()
	require.Equal(t, strings.Repeat("line\n", 5000), wrapper.Errors.String())
}
