package network

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestDoctorShowsConnect(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	plugin := b.Write("terraform-provider-x", b.Read(harness.Fake(t)))
	for list, shown := range map[string]string{
		"API.example.test.:443 10.0.0.0/8": `api.example.test:443,? 10.0.0.0/8`, "": "nothing",
	} {
		r := b.Must(slices.Concat([]string{harness.Shim(t), "doctor"}, policy(b, list), []string{plugin})...)
		assert.Regexp(t, "connect:? +"+shown, r.Stdout)
	}
}

func TestAPluginGetsNoProxyAndIsTracedOnlyIfItsRuleNeedsThat(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	for line, isTraced := range map[string]bool{`denials = "off"`: false, "": true, "connect = []": true} {
		b := harness.New(t, 40)
		_, plugin := b.Wrap(withoutConnect(b, line))
		assert.NotContains(t, b.Read(fmt.Sprintf("/proc/%d/environ", plugin.Pid)), "PROXY", line)
		assert.Equal(t, isTraced, harness.Watcher(plugin.Pid) != 0, line)
	}
}

// perf starts its command that way.
func TestConnectWorksWithSIGWINCHBlocked(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, fake := harness.New(t, 40), harness.Fake(t)
	host := b.Shim(append(policy(b, ""), "--host", "fake"), fake, "host", fake)
	b.Must(append([]string{"env", "--block-signal=WINCH"}, host...)...)
}
