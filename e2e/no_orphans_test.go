package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// Kills at random moments are in stress_test.go.
func TestKillingAnyOneProcessLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		for _, mode := range [][]string{nil, flags("--shared-tmp", "--transport=path"), flags("--offline=*", "--tmpfs")} {
			for _, victim := range []string{"host", "wrapper", "keeper", "plugin"} {
				b := harness.NewAs(t, uid, 150)
				host, wrapper, plugin := holdHost(b, mode, harness.Fake(t))
				pid := map[string]int{
					"host": host.Process.Pid, "wrapper": wrapper, "keeper": harness.ProcInt(plugin.Pid, "PPid"), "plugin": plugin.Pid,
				}[victim]
				require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
				harness.Eventually(t, victim+": the plugin is orphaned", func() bool {
					return !harness.Alive(plugin.Pid) && !harness.Alive(wrapper)
				})
				release(host)
				require.NotZero(t, host.Status())
				b.RequireNoSurvivors()
				b.RequireCleanTmp()
			}
		}
	})
}

func TestTheHostRunsOnWithoutItsWatcherAndTheNextLaunchSweeps(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	host, _, _ := holdHost(b, flags("--transport=path"), harness.Fake(t), "-once=false")
	watcher := harness.Watcher(host.Process.Pid)
	require.NotZero(t, watcher)
	require.NoError(t, syscall.Kill(watcher, syscall.SIGKILL))
	harness.Eventually(t, "the host stays traced", func() bool {
		return !harness.Alive(watcher) && harness.Watcher(host.Process.Pid) == 0
	})
	release(host)
	require.Equal(t, "ok", host.Line(), "the first plugin still answers")
	host.Line()
	bare := host.Plugin()
	require.Zero(t, host.Status())
	b.RequireNoSurvivors()
	require.NoError(t, syscall.Unlink(bare.Socket))

	b.RequireCleanTmp()

	// With its keeper killed too, nobody is left to clean up after a wrapper.
	wrapper, plugin := b.Wrap(nil)
	require.NoError(t, syscall.Kill(wrapper.Process.Pid, syscall.SIGSTOP))
	harness.Eventually(t, "the wrapper never stops", func() bool {
		return strings.HasPrefix(harness.Proc(wrapper.Process.Pid, "State"), "T")
	})
	keeper := harness.ProcInt(plugin.Pid, "PPid")
	require.NoError(t, syscall.Kill(keeper, syscall.SIGKILL))
	require.NoError(t, wrapper.Process.Kill())
	// A dying process is no longer among the survivors while it still has the directory's lock.
	wrapper.Status()
	harness.Eventually(t, "the keeper survives", func() bool { return !harness.Alive(keeper) })
	b.RequireNoSurvivors()
	require.NotEmpty(t, harness.Tree(b.Tmp))
	b.Must(harness.Shim(t), "wrap", "true")
	b.RequireCleanTmp()
}

func TestAPluginThatIgnoresTermIsKilledAfterItsHost(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	// The script stays between the host and shim, so shim's parent does not die.
	for _, mode := range [][]string{nil, flags("--wrapper", b.Script("wrapper", harness.Shim(t)+` "$@"; true`))} {
		host, _, _ := holdHost(b, mode, harness.Fake(t), "-signals")
		require.NoError(t, host.Process.Kill())
		b.RequireNoSurvivors()
		b.RequireCleanTmp()
	}
}

// The wrapper's parent lives on here, as a script between it and a host would.
func TestAPluginEndsWhenNobodyReadsItsOutput(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	wrapper := b.Command(harness.Shim(t), "wrap", harness.Fake(t))
	stdout, err := wrapper.StdoutPipe()
	require.NoError(t, err)
	stderr, err := wrapper.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, wrapper.Start())
	t.Cleanup(func() { _ = wrapper.Process.Kill(); _ = wrapper.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, line, "|unix|")
	require.NoError(t, errors.Join(stdout.Close(), stderr.Close()))
	b.RequireNoSurvivors()
	b.RequireCleanTmp()
}

func TestAHostKilledAsItLaunchesLeavesNoBarePlugin(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	// Real hosts give a cookie. If the host dies before its fork is seen, only that marks the child as a plugin.
	b.Setenv("TF_PLUGIN_MAGIC_COOKIE=made-up")
	for range 20 {
		host := b.Start(fakeHost(b, nil, "-hold", harness.Fake(t))...)
		for pid := host.Process.Pid; harness.Proc(pid, "Name") != "fake" || childOf(pid) == 0; {
			require.True(t, harness.Alive(pid))
		}
		require.NoError(t, host.Process.Kill())
	}
	t.Cleanup(func() { t.Log("processes:", b.Survivors(), "files:", harness.Tree(b.Tmp)) })
	// A process in mid-execve shows no environment, so one look may miss it.
	harness.Eventually(t, "something is left", func() bool { return len(b.Survivors())+len(harness.Tree(b.Tmp)) == 0 })
}

func TestAHostsThreadExitingKillsNothing(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	host, wrapper, _ := holdHost(b, nil, "-thread", harness.Fake(t))
	requireAtRest(t, wrapper)
	release(host)
	require.Zero(t, host.Status(), &host.Errors)
}

func TestKeepOrphansLetsAPluginOutliveItsHost(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	host, child, plugin := holdHost(b, flags("--keep-orphans"), harness.Fake(t))
	require.Equal(t, child, plugin.Pid, "the host knows the plugin's own pid")
	require.NoError(t, host.Process.Kill())
	harness.Eventually(t, "more than the plugin survives", func() bool { return len(b.Survivors()) == 1 })
	b.Must(harness.Shim(t), "wrap", "true")
	require.NoError(t, echo(dial(t, plugin.Address), 1, 10))
	require.NoError(t, syscall.Kill(plugin.Pid, syscall.SIGKILL))
}

func TestAPluginBehindAScriptEndsWithItsHostOrItsWrapper(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"%s -signals; true", "%s -signals &", "%s -signals | cat"} {
		for _, victim := range []string{"host", "wrapper"} {
			t.Run(script+"/"+victim, func(t *testing.T) {
				t.Parallel()
				b := harness.New(t, 150)
				host, wrapper, plugin := holdHost(b, nil, b.Script("plugin", fmt.Sprintf(script, harness.Fake(t))))
				t.Cleanup(func() {
					if slices.Contains(b.Survivors(), plugin.Pid) {
						_ = syscall.Kill(plugin.Pid, syscall.SIGKILL)
					}
				})
				require.NoError(t, syscall.Kill(map[string]int{"host": host.Process.Pid, "wrapper": wrapper}[victim],
					syscall.SIGKILL))
				harness.Eventually(t, "the plugin is orphaned", func() bool { return !harness.Alive(plugin.Pid) })
			})
		}
	}
}

func TestAScriptMayEndAfterItsPluginsHandshake(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	p := b.Start(harness.Shim(t), "wrap", b.Script("plugin", harness.Fake(t)+" -once=false & echo $$ >pid; read line"))
	plugin := p.Plugin()
	harness.Eventually(t, "the script writes no pid", func() bool {
		text, _ := os.ReadFile(b.Path("pid"))
		return len(text) > 0
	})
	script, _ := strconv.Atoi(strings.TrimSpace(b.Read("pid")))
	release(p)
	harness.Eventually(t, "the script runs on", func() bool { return !harness.Alive(script) })
	requireAtRest(t, p.Process.Pid)
	require.NoError(t, echo(dial(t, plugin.Address), 1, 10))
	require.NoError(t, syscall.Kill(plugin.Pid, syscall.SIGTERM))
	require.Zero(t, p.Status())
}

// At a second for each close, these would not end before their connections' deadline.
func TestAPluginInTheBackgroundDoesNotStallTheRelay(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	wrapper := b.Start(harness.Shim(t), b.Script("plugin", harness.Fake(t)+" -hang-up &"))
	plugin := wrapper.Plugin()
	var conns []*net.UnixConn
	for range 300 {
		conns = append(conns, dial(t, plugin.Address))
	}
	for _, conn := range conns {
		_, err := io.ReadAll(conn)
		require.NoError(t, err)
	}
	require.NoError(t, wrapper.Process.Signal(syscall.SIGTERM))
	b.RequireNoSurvivors()
}

func TestAProvidersProgramEndsWhenTheHostIsKilled(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, tf string) {
		b := harness.New(t, 40)
		b.InitWith(tf, `data "external" "slow" { program = ["sh", "-c", "echo $$ >pid; mv pid started; exec sleep 100"] }`,
			"external")
		for range 4 {
			host := b.Start(b.Shim(nil, tf, "plan")...)
			harness.Eventually(t, "the program never starts", exists(b.Path("started")))
			require.NoError(t, os.Remove(b.Path("started")))
			require.NoError(t, host.Process.Kill())
			b.RequireNoSurvivors()
		}
	})
}

// As under `docker run`, where the wrapper's parent has no pid that it could see.
func TestAHostOutsideTheWrappersPidNamespaceIsNotTakenForDead(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	wrapper := b.Start(harness.Need(t, "bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--as-pid-1", "--proc", "/proc",
		harness.Shim(t), "wrap", b.Script("plugin", "sleep 0.2; exec "+harness.Fake(t)+" -once"))
	require.NoError(t, echo(dial(t, wrapper.Plugin().Address), 1, 10))
	require.Zero(t, wrapper.Status(), &wrapper.Errors)
	b.RequireCleanTmp()
}
