package harness

import "testing"

// Boto3 returns a Python that has AWS's library.
func Boto3(t testing.TB) string { return toolWithDeps(t, "moto=5.1.22") + "/bin/python3" }
