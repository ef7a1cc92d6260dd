// Package packaging tests what users install. All but the check of the flags
// needs the build tag "packaging".
package packaging

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
