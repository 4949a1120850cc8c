package conn

import (
	"context"
	"crypto/tls"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// dialListenURL connects as app does, except for the address and whatever else the
// listener's URL states.
func (c *Conns) dialListenURL(ctx context.Context, app *pgxpool.Config) (*pgx.Conn, error) {
	url := listenURL{c.opts.Listen, statedKeys(c.opts.Listen.ConnString()), app.ConnConfig.Host}
	cfg := url.applyTo(app.ConnConfig)
	if url.Password != "" && url.Password != os.Getenv("PGPASSWORD") {
		cfg.Password = url.Password // the password file has one for this address
	}
	if app.BeforeConnect != nil {
		// The hook must see the listener's address, since it may sign a token for it.
		// It may also overwrite what the URL states, so the URL is applied again.
		if err := app.BeforeConnect(ctx, cfg); err != nil {
			return nil, err
		}
		cfg = url.applyTo(cfg)
	}
	useDefaultHandlers(cfg)
	c.configureDial(cfg)

	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil || app.AfterConnect == nil {
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.LongTimeout())
	defer cancel()
	if err := app.AfterConnect(ctx, conn); err != nil {
		_ = conn.Close(ctx) // it is closed either way
		return nil, err
	}
	return conn, nil
}

// listenURL is the listener's connection string, parsed. pgx fills in defaults as it
// parses, so the keys that the string itself holds are kept beside it.
type listenURL struct {
	*pgx.ConnConfig
	keys    []string
	appHost string
}

// states reports whether the URL has a key that begins with prefix. A service
// stands for a whole set of keys.
func (u listenURL) states(prefix string) bool {
	return slices.ContainsFunc(u.keys, func(key string) bool { return strings.HasPrefix(key, prefix) || key == "service" })
}

// applyTo returns a configuration that has what the URL states, and the rest from base.
func (u listenURL) applyTo(base *pgx.ConnConfig) *pgx.ConnConfig {
	// pgx keeps client certificates in a private field, so the result has to start
	// as a copy of the configuration whose TLS settings it will use.
	cfg := u.Copy()
	if !u.states("ssl") && base.TLSConfig != nil {
		cfg = u.withTLSOf(base)
	}
	from := func(key string) *pgx.ConnConfig {
		if u.states(key) {
			return u.ConnConfig
		}
		return base
	}
	cfg.User, cfg.Password, cfg.Database = from("user").User, from("pass").Password, from("database").Database
	cfg.ConnectTimeout, cfg.ValidateConnect = from("connect_timeout").ConnectTimeout, from("target_session_attrs").ValidateConnect
	cfg.ChannelBinding, cfg.RequireAuth = from("channel_binding").ChannelBinding, from("require_auth").RequireAuth
	cfg.KerberosSrvName, cfg.KerberosSpn = from("krb").KerberosSrvName, from("krb").KerberosSpn
	cfg.MinProtocolVersion, cfg.MaxProtocolVersion = from("min_protocol").MinProtocolVersion, from("max_protocol").MaxProtocolVersion
	cfg.DefaultQueryExecMode = from("default_query_exec_mode").DefaultQueryExecMode

	cfg.DialFunc, cfg.LookupFunc, cfg.BuildFrontend = base.DialFunc, base.LookupFunc, base.BuildFrontend
	cfg.AfterNetConnect, cfg.AfterConnect, cfg.OAuthTokenProvider = base.AfterNetConnect, base.AfterConnect, base.OAuthTokenProvider
	cfg.OnNotice, cfg.OnPgError, cfg.Tracer = base.OnNotice, base.OnPgError, base.Tracer

	cfg.RuntimeParams = map[string]string{}
	maps.Copy(cfg.RuntimeParams, base.RuntimeParams)
	for key, value := range u.RuntimeParams {
		if u.states(key) && !strings.HasPrefix(key, "pool_") { // those are pgxpool's, and the server would refuse them
			cfg.RuntimeParams[key] = value
		}
	}
	return cfg
}

// withTLSOf returns a copy of base that dials the URL's hosts with base's TLS settings.
func (u listenURL) withTLSOf(base *pgx.ConnConfig) *pgx.ConnConfig {
	cfg := base.Copy()
	// With sslmode=prefer, pgx lists each host twice: with TLS, and then without.
	sameHost := func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port }
	modes := hosts(cfg)
	first := modes[0]
	modes = slices.DeleteFunc(modes, func(h *pgconn.FallbackConfig) bool { return !sameHost(h, first) })

	cfg.Fallbacks = nil
	for _, h := range slices.CompactFunc(hosts(u.ConnConfig), sameHost) {
		for _, mode := range modes {
			var config *tls.Config
			if network, _ := pgconn.NetworkAddress(h.Host, h.Port); network != "unix" {
				config = mode.TLSConfig
			}
			cfg.Fallbacks = append(cfg.Fallbacks, &pgconn.FallbackConfig{Host: h.Host, Port: h.Port, TLSConfig: config})
		}
	}
	cfg = cfg.Copy() // gives each host a tls.Config of its own
	for _, h := range cfg.Fallbacks {
		// A server name that is not simply the application's host was chosen on purpose.
		if h.TLSConfig != nil && slices.Contains([]string{"", u.appHost, base.Host}, h.TLSConfig.ServerName) {
			h.TLSConfig.ServerName = h.Host
		}
	}
	first, cfg.Fallbacks = cfg.Fallbacks[0], cfg.Fallbacks[1:]
	cfg.Host, cfg.Port, cfg.TLSConfig = first.Host, first.Port, first.TLSConfig
	return cfg
}

// hosts lists what pgx tries for cfg, in order.
func hosts(cfg *pgx.ConnConfig) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: cfg.Host, Port: cfg.Port, TLSConfig: cfg.TLSConfig}}, cfg.Fallbacks...)
}

var (
	urlParts = regexp.MustCompile(`^postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?[^/?]*(?:/(?P<database>[^?]*))?(.*)`)
	urlParam = regexp.MustCompile(`[?&]([^=&]+)=[^&]*`)
	keyValue = regexp.MustCompile(`([^\s=]+)\s*=\s*(?:'(?:\\.|[^'\\])*'|(?:\\.|\S)*)`)
)

// statedKeys lists the keys in a valid connection string of either form.
func statedKeys(connString string) (keys []string) {
	pairs := keyValue
	if parts := urlParts.FindStringSubmatch(connString); parts != nil {
		for i, name := range urlParts.SubexpNames() {
			if name != "" && parts[i] != "" {
				keys = append(keys, name)
			}
		}
		pairs, connString = urlParam, parts[len(parts)-1]
	}
	for _, pair := range pairs.FindAllStringSubmatch(connString, -1) {
		keys = append(keys, strings.Replace(pair[1], "dbname", "database", 1))
	}
	return keys
}
