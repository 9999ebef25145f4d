//! Matching a URI against an RFC 6570 template, as far as routing needs it.

/// The variables of `template` with their still percent-encoded values in `uri`, or `None` if it does not match.
///
/// A variable runs to the first place where the text after it follows, or for the last one to the text that ends the
/// URI. Nothing is tried twice, so the time is linear. `{name}` holds no `/`; `{+name}`, `{name*}` and the others may.
pub(crate) fn match_uri<'t, 'u>(template: &'t str, uri: &'u str) -> Option<Vec<(&'t str, &'u str)>> {
    let mut parts = template.split('{').peekable();
    let mut rest = uri.strip_prefix(parts.next()?)?;
    let mut variables = Vec::new();
    while let Some(part) = parts.next() {
        let (expression, literal) = part.split_once('}')?;
        let (value, after) = match parts.peek() {
            None => (rest.strip_suffix(literal)?, ""),
            Some(next) if literal.is_empty() => rest.split_at(end_before(next, rest)),
            Some(_) => rest.split_once(literal)?,
        };
        bind(expression, value, &mut variables)?;
        rest = after;
    }
    rest.is_empty().then_some(variables)
}

/// Where a value ends when the expression `next` follows it directly.
fn end_before(next: &str, rest: &str) -> usize {
    let mark = next.chars().next().filter(|mark| "?&#/.;".contains(*mark));
    let found = mark.and_then(|mark| rest.match_indices(mark).map(|(at, _)| at).find(|at| *at > 0));
    found.unwrap_or(rest.len())
}

fn bind<'t, 'u>(expression: &'t str, value: &'u str, variables: &mut Vec<(&'t str, &'u str)>) -> Option<()> {
    let name = expression.trim_start_matches(['+', '#', '/', '.', ';', '?', '&']).trim_end_matches('*');
    match expression.chars().next()? {
        '?' | '&' | '#' | '/' | '.' | ';' if value.is_empty() => {}
        mark @ ('?' | '&') => {
            let pairs = value.strip_prefix(mark)?.split('&').filter_map(|pair| pair.split_once('='));
            variables.extend(pairs.filter_map(|(key, value)| Some((name.split(',').find(|n| *n == key)?, value))));
        }
        mark @ ('#' | '/' | '.' | ';') => variables.push((name, value.strip_prefix(mark)?)),
        '+' => variables.push((name, value)),
        _ if value.is_empty() || (value.contains('/') && !expression.ends_with('*')) => return None,
        _ => variables.push((name, value)),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::match_uri;

    #[test]
    fn variables_take_their_part_of_the_uri() {
        assert_eq!(
            match_uri("db://{table}/rows/{id}", "db://users/rows/7"),
            Some(vec![("table", "users"), ("id", "7")])
        );
        assert_eq!(match_uri("file:///{+path}", "file:///a/b.txt"), Some(vec![("path", "a/b.txt")]));
        assert_eq!(match_uri("s://{id}{?q,n}", "s://1?n=2&x=3"), Some(vec![("id", "1"), ("n", "2")]));
        assert_eq!(match_uri("s://{id}{?q}", "s://1"), Some(vec![("id", "1")]));
    }

    #[test]
    fn other_uris_do_not_match() {
        for uri in ["db://users/rows/7/x", "db://users/rows/", "db://users", "other://users/rows/7"] {
            assert_eq!(match_uri("db://{table}/rows/{id}", uri), None, "{uri}");
        }
        assert_eq!(match_uri("broken://{", "broken://x"), None);
    }
}
