package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"

	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// requestFlags describe an HTTP request to an app.
type requestFlags struct {
	path, method, data, dataFile string
	hasData                      bool
	headers                      []string
}

func (f *requestFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.path, "path", "p", "/", "the request's `path`, with any query")
	flags.StringVar(&f.method, "method", "", "the request's `method` (default GET, or POST with a body)")
	flags.StringVarP(&f.data, "data", "d", "", "the request's body, as `text`")
	flags.StringVar(&f.dataFile, "data-file", "", "a `file` that holds the request's body; - is standard input")
	flags.StringArrayVar(&f.headers, "header", nil, "a `header`, as 'Name: value'; may be repeated")
}

// build returns a request that still lacks its host.
func (f *requestFlags) build(ctx context.Context, stdin io.Reader) (*http.Request, error) {
	header := http.Header{}
	for _, text := range f.headers {
		name, value, found := strings.Cut(text, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, fmt.Errorf("--header %q: write it as 'Name: value', in printable ASCII", text)
		}
		if slices.ContainsFunc([]string{"Host", token.Header, ingress.PortHeader}, func(own string) bool { return strings.EqualFold(own, name) }) {
			return nil, fmt.Errorf("--header %s: sandpit sets that header itself", name)
		}
		header.Add(name, strings.TrimSpace(value))
	}

	body, size, err := f.body(stdin)
	if err != nil {
		return nil, fmt.Errorf("--data-file: %w", err)
	}
	method := strings.ToUpper(f.method)
	if method == "" && body != nil {
		method = http.MethodPost
	}
	path := strings.ReplaceAll(strings.TrimPrefix(f.path, "/"), " ", "%20")
	request, err := http.NewRequestWithContext(ctx, method, "http://microvm/"+path, body)
	if err != nil {
		return nil, fmt.Errorf("--method or --path: %w", err)
	}
	request.Header = header
	if size > 0 {
		request.ContentLength = size // many small servers cannot read a chunked body
		request.GetBody = func() (io.ReadCloser, error) { return os.Open(f.dataFile) }
	}
	return request, nil
}

// body returns nil if there is none, and a size of zero if that is unknown.
func (f *requestFlags) body(stdin io.Reader) (io.Reader, int64, error) {
	switch {
	case f.hasData:
		return strings.NewReader(f.data), 0, nil
	case f.dataFile == "":
		return nil, 0, nil
	case f.dataFile == "-":
		return bufferStream(stdin)
	}
	file, err := os.Open(f.dataFile) // stays open until the command ends
	if err != nil {
		return nil, 0, err
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return file, info.Size(), nil
	}
	return bufferStream(file)
}

// bufferStream reads a stream into memory, up to a point, to learn its length.
func bufferStream(stream io.Reader) (io.Reader, int64, error) {
	const most = 64 << 20
	var start strings.Builder
	switch _, err := io.CopyN(&start, stream, most); {
	case errors.Is(err, io.EOF):
		return strings.NewReader(start.String()), 0, nil
	case err != nil:
		return nil, 0, err
	}
	return io.MultiReader(strings.NewReader(start.String()), stream), 0, nil
}

// printBody streams a reply to stdout. Text gets a final newline; other bytes pass unchanged.
func (a *app) printBody(response *http.Response) error {
	out := &lastByteWriter{Writer: a.Out}
	if isTerminal(a.Out) {
		safe := termtext.NewWriter(a.Out)
		defer safe.Close()
		out.Writer = safe
	}
	body := bufio.NewReader(response.Body)
	if _, err := body.Peek(1); errors.Is(err, io.EOF) {
		return nil
	}
	start, _ := body.Peek(body.Buffered())
	isText := strings.HasPrefix(http.DetectContentType(start), "text/") && response.Header.Get("Content-Type") != "application/octet-stream"

	if _, err := io.Copy(out, body); err != nil {
		return asOutputError(fmt.Errorf("the reply broke off: %w", err))
	}
	if isText && out.last != '\n' {
		_, err := fmt.Fprintln(out)
		return asOutputError(err)
	}
	return nil
}

type lastByteWriter struct {
	io.Writer
	last byte
}

func (w *lastByteWriter) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.last = p[len(p)-1]
	}
	return w.Writer.Write(p)
}
