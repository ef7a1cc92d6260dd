// Package e2e tests the shim binary with real processes, sockets and hosts.
package e2e

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
