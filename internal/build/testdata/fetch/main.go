// Command fetch saves a URL, for images built from scratch: `fetch URL FILE`.
// For tcp://HOST:PORT it saves what the server says first, and for env: its own environment.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
)

func main() {
	content, err := fetch(os.Args[1])
	if err == nil {
		err = os.WriteFile(os.Args[2], content, 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func fetch(url string) ([]byte, error) {
	if url == "env:" {
		return []byte(strings.Join(os.Environ(), "\n")), nil
	}
	if address, isTCP := strings.CutPrefix(url, "tcp://"); isTCP {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return io.ReadAll(conn)
	}
	response, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, err
}
