// Package cloud tests shim with a real cloud provider against a mock of its
// cloud, in a network that has only loopback.
package cloud

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
