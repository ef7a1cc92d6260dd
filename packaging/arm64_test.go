//go:build packaging

package packaging

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// qemu-user has no ptrace, so this machine's shim does the tracing, and the
// arm64 one stands between Terraform and the provider.
func TestArm64StartsAndRelays(t *testing.T) {
	t.Parallel()
	qemu := harness.Need(t, "qemu-aarch64")
	b := project(t)
	shim := unpack(t, b, "arm64") + "/bin/shim"
	assert.Equal(t, "shim "+version(t)+"\n", b.Must(qemu, shim, "version").Stdout)

	wrapper := b.Script("wrapper", `touch wrapped; exec `+qemu+" "+shim+` wrap -- "$@"`)
	apply(t, b, release(t, b)+" run --wrapper "+wrapper+" -- terraform")
	assert.FileExists(t, b.Path("wrapped"))
}
