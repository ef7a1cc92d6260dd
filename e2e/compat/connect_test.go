package compat

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestBrokersWorkUnderAnEmptyConnect(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	const policy = "version = 1\n[[plugin]]\nmatch = \"*\"\nconnect = []\n"
	for _, flags := range [][]string{nil, {"--tmpfs"}, {"--offline", "*"}} {
		b := harness.NewAs(t, harness.Unprivileged(), longTmp)
		j := lint(b, tflint)
		j.check(b.Run(b.Shim(append(flags, "--policy", b.Write(b.Root+"/policy.toml", policy+`denials = "stop"`)), j.argv...)...))
	}
	b := harness.NewAs(t, harness.Unprivileged(), longTmp)
	j, file := handOver(b, packer), b.Write(b.Root+"/policy.toml", policy+fmt.Sprintf("write = [%q, %q]", b.Dir, b.Tmp))
	r := b.Run(b.Shim([]string{"--shared-tmp", "--policy", file}, j.argv...)...)
	j.check(r)
	assert.NotContains(t, r.Stderr, "connecting to")
}
