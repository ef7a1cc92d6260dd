package doctor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// dialTimeout bounds the try of a provider that is said to be running. It is on this machine as a rule.
const dialTimeout = 2 * time.Second

// checkReattached tries the providers that the host would use in place of the installed ones.
func (e *examiner) checkReattached() (checks []Check) {
	value := os.Getenv(hosts.ReattachVar)
	providers, err := hosts.ParseReattached(value)
	if err != nil {
		return []Check{{Name: hosts.ReattachVar, Status: Fail, Detail: err.Error(), Remedy: "unset it"}}
	}
	for _, provider := range providers {
		checks = append(checks, tryReattached(provider))
	}
	if err := policy.CheckReattached(value, e.Policies, e.Patterns()); err != nil {
		checks = append(checks, problem(hosts.ReattachVar, Fail, err))
	}
	return checks
}

func tryReattached(p hosts.Reattached) Check {
	check := Check{Name: hosts.ReattachVar, Status: OK}
	check.Detail = fmt.Sprintf("the host will not start %s, but use the process that listens at %s", p.Source, p.Address)
	if err := dial(p.Network, p.Address); err != nil {
		check.Status, check.Remedy = Fail, "unset it, or start the provider again and export the value that it prints"
		check.Detail = fmt.Sprintf("it says that %s listens at %s, but nothing answers there (%s)", p.Source, p.Address, err)
	}
	return check
}

// dial connects and hangs up, as a host does before it reattaches.
func dial(network, address string) error {
	if network != "unix" && network != "tcp" {
		return fmt.Errorf("the network %q is neither unix nor tcp", network)
	}
	conn, err := net.DialTimeout(network, address, dialTimeout)
	var failure *net.OpError
	if errors.As(err, &failure) {
		return failure.Err // without the address
	} else if err != nil {
		return err
	}
	return conn.Close()
}
