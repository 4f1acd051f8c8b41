// Command caller runs inside the guests of tests. [probe.CallerPackage] describes it.
package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/internal/testkit/probe"
)

const timeout = time.Minute

func main() {
	if len(os.Args) == 3 {
		save(os.Args[1], os.Args[2])
		return
	}
	if address := os.Getenv("START_URL"); address != "" {
		save(address, "/started")
	}
	log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call probe.Call
		if json.NewDecoder(r.Body).Decode(&call) == nil {
			fmt.Fprint(w, outcome(call))
		}
	})))
}

func save(address, path string) {
	if err := os.WriteFile(path, []byte(outcome(probe.Call{URL: address})), 0o644); err != nil {
		log.Fatal(err)
	}
}

func outcome(call probe.Call) string {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	results, err := do(ctx, call)
	if err != nil {
		results = append(results, "error: "+err.Error())
	}
	return strings.Join(results, "\n")
}

func do(ctx context.Context, call probe.Call) ([]string, error) {
	switch {
	case call.Read != "":
		content, err := os.ReadFile(os.ExpandEnv(call.Read))
		return []string{string(content)}, err
	case call.Lookup != "" && call.Text:
		return net.DefaultResolver.LookupTXT(ctx, call.Lookup)
	case call.Lookup != "":
		return net.DefaultResolver.LookupHost(ctx, call.Lookup)
	case call.Terminate != "":
		settings, err := config.LoadDefaultConfig(ctx)
		if err == nil {
			_, err = lambdamicrovms.NewFromConfig(settings).TerminateMicrovm(ctx, &lambdamicrovms.TerminateMicrovmInput{MicrovmIdentifier: &call.Terminate})
		}
		fmt.Println("TerminateMicrovm returned", err)
		return nil, err
	}
	target, err := url.Parse(call.URL)
	if err != nil {
		return nil, err
	}
	if target.Scheme == "tcp" || target.Scheme == "udp" {
		return exchange(target, call)
	}
	return request(ctx, target, call)
}

func exchange(target *url.URL, call probe.Call) ([]string, error) {
	conn, err := net.DialTimeout(target.Scheme, target.Host, timeout)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := io.WriteString(conn, call.Send); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	return strings.Fields(line), err
}

func request(ctx context.Context, target *url.URL, call probe.Call) (results []string, _ error) {
	var dialled atomic.Bool
	transport := &http.Transport{
		Protocols:       new(http.Protocols),
		MaxConnsPerHost: 1,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errors.New("the first connection has ended")
			}
			host, port, _ := net.SplitHostPort(address)
			return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(cmp.Or(call.Via, host), port))
		},
	}
	defer transport.CloseIdleConnections()
	transport.Protocols.SetHTTP1(!call.HTTP2)
	transport.Protocols.SetHTTP2(call.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(call.HTTP2)
	if call.Hosts == nil {
		call.Hosts = []string{target.Host}
	}
	for _, host := range call.Hosts {
		r := (&http.Request{Method: call.Method, URL: target, Host: host, Header: http.Header{}}).WithContext(ctx)
		if call.Header != nil {
			r.Header = call.Header
		}
		response, err := transport.RoundTrip(r)
		if err != nil {
			return results, err
		}
		body, err := read(response, call.Send)
		results = append(results, fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(body)))
		if err != nil {
			return results, err
		}
	}
	return results, nil
}

// read returns the body or, after an upgrade, the answer to send.
func read(response *http.Response, send string) (string, error) {
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		_, _ = io.WriteString(response.Body.(io.Writer), send) // the read fails too
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
