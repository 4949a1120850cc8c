package dashboard

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path"
	"time"
)

// assetTypes are given here because the system's table of types can be wrong.
var assetTypes = map[string]string{
	"app.css":  "text/css; charset=utf-8",
	"app.js":   "text/javascript; charset=utf-8",
	"icon.svg": "image/svg+xml",
}

// assetLink changes with the asset's content, so that browsers can keep it for good.
func assetLink(name string) (string, error) {
	content, err := files.ReadFile(path.Join("assets", name))
	return link("asset", name, "v", fmt.Sprintf("%.6x", sha256.Sum256(content))), err
}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) error {
	if assetTypes[name] == "" {
		return refusal{http.StatusNotFound, "There is no such file."}
	}
	content, err := files.ReadFile(path.Join("assets", name))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", assetTypes[name])
	w.Header().Set("Cache-Control", "private, max-age=31536000, immutable")
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return nil
}
