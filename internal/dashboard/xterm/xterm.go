// Package xterm holds xterm.js, the dashboard's terminal. It is a package so that tools/notices finds its licences.
//
// The files are unchanged from npm's @xterm/xterm 6.0.0 and @xterm/addon-fit 0.11.0. To update them, fetch both with
// `npm pack`, copy their lib/*.mjs, css/xterm.css and LICENSE here, and run e2e/dashboard.
package xterm

import "embed"

//go:embed *.mjs *.css
var Files embed.FS
