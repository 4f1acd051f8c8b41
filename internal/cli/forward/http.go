package forward

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/passthrough"
)

const maxRefusalBytes = 1 << 10

func (f *forwarder) httpHandler() http.Handler {
	endpoint := f.MicroVM.URL()
	proxy := &httputil.ReverseProxy{
		Transport:     f.MicroVM.Transport(f.Port),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		Rewrite: func(pr *httputil.ProxyRequest) {
			passthrough.Restore(pr)
			// The app sees the endpoint as its host, and would take its own page for another site.
			if pr.In.Header.Get("Origin") == "http://"+pr.In.Host {
				pr.Out.Header.Set("Origin", endpoint.String())
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if response.Header.Get(client.ErrorHeader) != "" {
				f.explainRefusal(response)
			}
			if location, err := url.Parse(response.Header.Get("Location")); err == nil && location.Host == endpoint.Host {
				location.Scheme, location.Host, location.Path = "", "", "/"+strings.TrimLeft(location.Path, "/")
				response.Header.Set("Location", location.String())
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				f.warn(err)
			}
			passthrough.Abandon(w, r)
			http.Error(w, "sandpit forward could not reach the MicroVM; its terminal says why", http.StatusBadGateway)
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isFromThisMachine(r) {
			http.Error(w, "sandpit forward serves only pages of this machine", http.StatusForbidden)
			return
		}
		passthrough.Prepare(w)
		proxy.ServeHTTP(w, r)
	})
}

// explainRefusal gives a reason to an answer of the endpoint's own, which often has only a code.
func (f *forwarder) explainRefusal(response *http.Response) {
	said, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes)) // the code will do
	response.Body.Close()
	why := f.reasonFor(response.Request.Context(), response.Header.Get(client.ErrorHeader), string(said))
	f.warn(why)
	text := "sandpit forward: " + why.Error() + "\n"
	response.Body, response.ContentLength = io.NopCloser(strings.NewReader(text)), int64(len(text))
	response.Header.Set("Content-Length", strconv.Itoa(len(text)))
	response.Header.Set("Content-Type", "text/plain; charset=utf-8")
}

func (f *forwarder) reasonFor(ctx context.Context, code, said string) error {
	vm := f.MicroVM
	if code != ingress.AppConnectFailed && code != ingress.MicroVMConnectFailed {
		return fmt.Errorf("the endpoint of %s refused the request: %s (%s)", vm.ID, said, code)
	}
	switch state, err := vm.State(ctx); {
	case err != nil:
		return err
	case state == client.Running:
		return fmt.Errorf("nothing listens on port %d of %s, or what does gave no answer in HTTP", f.Port, vm.ID)
	case state == client.Terminated, state == types.MicrovmStateTerminating:
		return fmt.Errorf("%s has terminated", vm.ID)
	case state == types.MicrovmStatePending:
		return fmt.Errorf("%s is still starting; try again", vm.ID)
	default:
		return fmt.Errorf("%s is suspended, and did not resume by itself; run `sandpit resume %[1]s`", vm.ID)
	}
}

// isFromThisMachine keeps other web sites from using the token, directly or by DNS rebinding.
func isFromThisMachine(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		if page, err := url.Parse(origin); err != nil || !hostname.IsLoopback(page.Host) {
			return false
		}
	} else if r.Header.Get("Sec-Fetch-Site") == "cross-site" && r.Header.Get("Sec-Fetch-Dest") != "document" { // a link may be followed
		return false
	}
	return hostname.IsLoopback(r.Host)
}
