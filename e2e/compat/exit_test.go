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
