package conn

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestListenURLReplacesOnlyWhatItStates(t *testing.T) {
	t.Parallel()
	const app = "postgres://app:secret@pooler:6432/shop?sslmode="
	for _, c := range []struct{ app, url, want string }{
		{app + "verify-full", "postgres://db:1", "app:secret/shop db:1(verify db)"},
		{app + "verify-full", "postgres://db:1,other:2/", "app:secret/shop db:1(verify db) other:2(verify other)"},
		{app + "verify-full", "postgres://db:1?sslmode=disable", "app:secret/shop db:1"},
		{app + "verify-full", "host=/run/db port=1", "app:secret/shop /run/db:1"},
		{app + "prefer", "postgres://db:1", "app:secret/shop db:1(tls) db:1"},
		{app + "disable", "postgres://db:1?sslmode=require", "app:secret/shop db:1(tls)"},
		{app + "require", "postgres://me@db:1/real", "me:secret/real db:1(tls)"},
		{app + "require", "postgresql://me:a%40b@db:1", "me:a@b/shop db:1(tls)"},
		{app + "require", "postgres://db:1?dbname=real&password=mine", "app:mine/real db:1(tls)"},
		{app + "require", `host = db port=1 password='a\' user=b' dbname=real`, "app:a' user=b/real db:1(tls)"},
	} {
		base, err := pgx.ParseConfig(c.app)
		require.NoError(t, err)
		parsed, err := pgx.ParseConfig(c.url)
		require.NoError(t, err)
		url := listenURL{parsed, statedKeys(c.url), base.Host}

		once := url.applyTo(base)
		for _, cfg := range []*pgx.ConnConfig{once, url.applyTo(once)} {
			got := fmt.Sprintf("%s:%s/%s", cfg.User, cfg.Password, cfg.Database)
			for _, h := range hosts(cfg) {
				got += fmt.Sprintf(" %s:%d", h.Host, h.Port)
				if h.TLSConfig != nil && h.TLSConfig.InsecureSkipVerify {
					got += "(tls)"
				} else if h.TLSConfig != nil {
					got += "(verify " + h.TLSConfig.ServerName + ")"
				}
			}
			assert.Equal(t, c.want, got, c.url)
		}
	}
}
