// Client fetches URLs with Go's HTTP client, and prints what it gets or why it got nothing.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
)

func main() {
	for _, url := range os.Args[1:] {
		if service, ok := strings.CutPrefix(url, "srv:"); ok {
			_, found, err := net.LookupSRV("http", "tcp", service)
			if err != nil {
				panic(err)
			}
			url = fmt.Sprintf("http://%s:%d", found[0].Target, found[0].Port)
		}
		response, err := http.Get(url)
		if err == nil {
			_, err = io.Copy(os.Stdout, response.Body)
		}
		if err != nil {
			fmt.Println(cause(err))
		}
	}
}

// cause leaves out the port that the kernel has chosen for the client.
func cause(err error) string {
	var lookup *net.DNSError
	if errors.As(err, &lookup) {
		return fmt.Sprintf("not found: %t, temporary: %t", lookup.IsNotFound, lookup.IsTemporary)
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
