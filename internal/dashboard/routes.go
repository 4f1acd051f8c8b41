package dashboard

import (
	"cmp"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/sandpit/sandpit/internal/dashboard/xterm"
	"github.com/sandpit/sandpit/internal/util/paced"
)

//go:embed assets
var assets embed.FS

const script = "text/javascript; charset=utf-8"

// contentTypes are not left to the system, since Windows's registry may call a script plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": script, ".mjs": script, ".svg": "image/svg+xml",
}

func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+root, serveAsset)
	handle := func(pattern string, handler http.Handler) {
		mux.Handle(strings.Replace(pattern, " ", " "+root+"api/", 1), handler)
	}
	handle("POST session", d.replying(d.signIn))
	for pattern, serve := range d.jsonRoutes() {
		handle(pattern, d.replying(d.signedIn(serve)))
	}
	handle("GET logs/download", d.streaming(d.downloadLogs))
	handle("GET microvms/{id}/terminal", d.streaming(d.serveTerminal))
	for _, route := range fileRoutes() {
		handle(route.Method+" microvms/{id}"+route.Path, d.streaming(d.servingFiles(route)))
	}
	return paced.Handler(d.guard(mux))
}

func (d *Dashboard) jsonRoutes() map[string]func(viewer, *http.Request) (any, error) {
	return map[string]func(viewer, *http.Request) (any, error){
		"GET state":         d.state,
		"GET charts":        d.charts,
		"GET logs":          d.logs,
		"GET keys":          d.listKeys,
		"GET builds":        d.listBuilds,
		"GET builds/{id}":   d.build,
		"GET live-ids":      d.listLiveIDs,
		"POST terminations": d.terminateMany,

		"GET microvms":                 d.listMicroVMs,
		"POST microvms":                d.launch,
		"GET microvms/{id}":            d.microVMDetail,
		"GET microvms/{id}/use":        d.use,
		"POST microvms/{id}/request":   d.send,
		"POST microvms/{id}/suspend":   d.changing(d.options.Control.Suspend),
		"POST microvms/{id}/resume":    d.changing(d.options.Control.Resume),
		"POST microvms/{id}/terminate": d.changing(d.options.Control.Terminate),
		"POST microvms/{id}/fork":      acting(d, d.fork),
		"POST microvms/{id}/save":      acting(d, d.save),
		"POST microvms/{id}/extend":    acting(d, d.extend),

		"GET microvms/{id}/previews":                   d.listPreviews,
		"POST microvms/{id}/previews":                  acting(d, d.createPreview),
		"POST microvms/{id}/previews/{preview}/revoke": acting(d, d.revokePreview),
	}
}

// serveAsset needs no credential: the files are the same for every server, and hold no data.
func serveAsset(w http.ResponseWriter, r *http.Request) {
	files, name := assets, "assets/"+cmp.Or(strings.TrimPrefix(r.URL.Path, root), "index.html")
	if rest, found := strings.CutPrefix(name, "assets/xterm/"); found {
		files, name = xterm.Files, rest
	}
	data, err := fs.ReadFile(files, name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(data)
}
