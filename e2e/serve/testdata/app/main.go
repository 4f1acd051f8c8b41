// The app of the tests of serve.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

const metadata = "http://169.254.169.254/latest/"

func call(method, url string, header http.Header) string {
	request, _ := http.NewRequest(method, url, nil)
	request.Header = header
	response, err := (&http.Client{Timeout: 20 * time.Second}).Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func main() {
	if len(os.Args) > 1 { // as a command, it prints for ever at this interval
		pause, _ := time.ParseDuration(os.Args[1])
		for {
			fmt.Printf("%30000s\n", "tick")
			time.Sleep(pause)
		}
	}
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("asked for", r.URL.Path)
		fmt.Fprint(w, os.Getenv("GREETING"), " from ", os.Getenv("AWS_LAMBDA_MICROVM_IMAGE_NAME"))
	})
	http.HandleFunc("/aws/", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("/fetch", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, call(http.MethodGet, r.URL.Query().Get("url"), http.Header{}))
	})
	http.HandleFunc("/credentials", func(w http.ResponseWriter, _ *http.Request) {
		token := call(http.MethodPut, metadata+"api/token", http.Header{"X-Aws-Ec2-Metadata-Token-Ttl-Seconds": {"60"}})
		fmt.Fprint(w, call(http.MethodGet, metadata+"meta-data/iam/security-credentials/execution_role", http.Header{"X-Aws-Ec2-Metadata-Token": {token}}))
	})
	var visits atomic.Int64
	http.HandleFunc("/count", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, visits.Add(1)) })
	log.Fatal(http.ListenAndServe(":8080", nil))
}
