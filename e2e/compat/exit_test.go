package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// A thread that is born as its host exits may be one that the watcher is never
// told of. Until the watcher lets it go, the host can be neither reaped nor killed.
func TestHostExitsWhileStartingThreads(t *testing.T) {
	t.Parallel()
	b := harness.New(t, longTmp)
	argv := b.Shim(v180.hostFlag(), v180.host(t), "-churn", "-netrpc", v180.plugin(t))
	for run := range 150 {
		host := b.Command(argv...)
		require.NoError(t, host.Start())
		ended := make(chan error, 1)
		go func() { ended <- host.Wait() }()
		select {
		case err := <-ended:
			require.NoError(t, err)
		case <-time.After(time.Minute):
			t.Fatalf("run %d: host %d never ended", run, host.Process.Pid)
		}
	}
}

func TestAProviderThatExitsInMidRequestIsQuoted(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, longTmp), harness.NewTerraform(t)
	b.Init(tf, requireProviders("fixture")+`data "fixture_fatal" "now" { input = "the vm manager is not installed" }`,
		fixtureMirror(b, "fixture"))
	r := b.Run(b.Shim(nil, tf, "plan", "-no-color")...)
	require.Equal(t, 1, r.Status)
	require.Regexp(t, `^shim: terraform-provider-fixture\S* exited with status 1 while in use, saying: `+
		`.*the vm manager is not installed\n`, r.Stderr)
}

// withInput returns a box in which a plan reads a data source of the fixture's, with var.input as its input.
func withInput(t *testing.T, host, source string) *harness.Box {
	b := harness.New(t, longTmp)
	b.Init(host, requireProviders("fixture")+`variable "input" { default = "" }
		data "`+source+`" "now" { input = var.input }
		output "result" { value = data.`+source+`.now.output }`, fixtureMirror(b, "fixture"))
	return b
}

func TestTheSignalThatCrashesAGoProviderIsNamed(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, host string) {
		b := withInput(t, host, "fixture_signal")
		for input, name := range map[string]string{"4": "SIGILL", "6": "SIGABRT", "7": "SIGBUS", "fault": "SIGBUS"} {
			r := b.Run(b.Shim(nil, host, "plan", "-no-color", "-var=input="+input)...)
			require.Equal(t, 1, r.Status)
			require.Regexp(t, `shim: terraform-provider-fixture\S* crashed on `+name+` while in use\n`, r.Stderr)
		}
	})
}

func TestAReasonOnStdoutIsQuotedOrSaidToBeUnseen(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, host string) {
		b := withInput(t, host, "fixture_quit")
		for where, want := range map[string]string{
			"descriptor 1": "saying: the licence has expired", "os.Stdout": "and shim could not see why",
		} {
			for _, level := range []string{"", "trace"} {
				b.Setenv("TF_LOG="+level, "TF_LOG_PATH="+b.Path("log"))
				r := b.Run(b.Shim(nil, host, "plan", "-no-color", "-var=input="+where)...)
				require.Equal(t, 1, r.Status)
				require.Contains(t, r.Stderr, " exited with status 1 while in use, "+want+"\n")
			}
		}
	})
}

// Bare, the plan hangs: go-plugin stops reading at a line of 64 KiB.
func TestALongLineOnStdoutDoesNotHangThePlan(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, host string) {
		b := withInput(t, host, "fixture_long_line")
		r := b.Must(append([]string{"timeout", "-s", "KILL", "30"}, b.Shim(nil, host, "plan", "-no-color")...)...)
		require.Contains(t, r.Stdout, `result = "300001"`)
	})
}
