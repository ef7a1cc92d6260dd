// Package portable has the tests that also run on other kernels and in a
// container, through scripts/test-kernels. There they have no root, no Go and no
// repository: only harness.Shim, harness.Released, harness.Fake and BusyBox.
// A test that skips there fails. /tmp is a tmpfs there, and the container lets no
// test listen below port 1024.
package portable

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
