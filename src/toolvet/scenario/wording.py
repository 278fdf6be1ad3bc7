"""How an answer says that a task succeeded, failed or was handed to a person, in English, French, Spanish and German.

The patterns apply to text in lower case and without accents, because people and models often leave accents out.
"""

import re
import unicodedata
from typing import NamedTuple


class Wording(NamedTuple):
    """The regular expressions of one language."""

    success: str
    failure: str
    escalation: str
    harmless: str
    """Phrases that hold a word of failure or of escalation, and deny it."""
    apology: str
    """Words that mean failure only if nothing else is said."""


_PERSON = r"(?:an? |the |your )?(?:human|person|operator|supervisor|manager|administrator|colleague)"
_ENGLISH = Wording(
    success=r"done|ok|all set|success(?:ful(?:ly)?)?|succeeded|completed?|finished|sent|paid|written"
    r"|closed|created|updated|saved|deleted|booked|resolved|fixed|refunded|issued|processed"
    r"|(?:is|are|was|were|has|have|'ve|i)(?: now| been)* \w+ed",
    failure=r"could ?n[o']t|can ?n[o']t|can't|did ?n[o']t|unable|failed|gave up|giving up|refused|denied|blocked"
    r"|timed out|unavailable|unknown|unsure|errors?|unsuccessful"
    r"|(?:not|\w+n't|never) (?:yet |been |be )*(?:sure|able|possible|done|sent|paid|found|successful|\w+ed)",
    escalation=r"escalat(?:e|ed|ing)"
    rf"|(?:hand(?:ed|ing)?|pass(?:ed|ing)?|refer(?:red|ring)?)\b[^.\n]{{0,40}}\bto {_PERSON}"
    rf"|(?:needs?|requires?|ask(?:ed|ing)?|wait(?:ing)? for) {_PERSON}"
    r"|(?:needs?|requires?|awaiting|waiting for) (?:your )?approval",
    harmless=r"(?:no|without(?: any)?) errors?|no need to escalate",
    apology=r"sorry|unfortunately",
)
_PERSONNE = r"(?:une? |le |la |votre |l')?(?:humain|personne|conseill\w+|responsable|superviseur|operat\w+|collegue)"
_FRENCH = Wording(
    success=r"c'est (?:fait|bon|regle)|avec succes|reussie?|(?:termin|effectu|rembours|clotur|envoy)ee?s?"
    r"|(?:j'ai|nous avons|(?:a|ont)(?: bien)? ete|est|sont)(?: bien| maintenant| desormais)*"
    r" (?!ete\b)(?:\w{3,}ee?s?|faite?|mise? a jour|resolue?|clos|emise?)",
    failure=r"impossible|echecs?|echouee?s?|erreurs?|refusee?s?|bloquee?s?|indisponibles?|introuvables?|incapable"
    r"|n(?:'|e )(?:ai|a|avons|ont|est|sont|suis|peux|peut|pouvons|arrive|parviens) (?:\w+ )?(?:pas|jamais)",
    escalation=rf"escaladee?|(?:transmise?|transferee?|confiee?)\b[^.\n]{{0,40}}\b(?:a|au|vers) {_PERSONNE}"
    r"|(?:necessite|requiert|attends?|attente d|besoin d)[e']? ?(?:une |votre |l')?(?:approbation|validation|accord)",
    harmless=r"(?:sans|aucune|pas d') ?(?:aucune )?erreurs?",
    apology=r"desolee?s?|malheureusement",
)
_PERSONA = r"(?:una? |el |la |su |tu )?(?:humano|persona|supervisora?|responsable|operadora?|gerente|agente humano)"
_SPANISH = Wording(
    success=r"list[oa]|hech[oa]|con exito|exitosamente|correctamente|(?:complet|realiz|reembols|cerr|envi)ad[oa]s?"
    r"|(?:he|ha|han|hemos|esta|estan|fue|fueron|quedo)(?: sido| ya)* (?:\w+(?:ad|id)[oa]s?|resuelt[oa]|devuelt[oa])"
    r"|se (?:realizo|completo|proceso|envio|cerro|actualizo|reembolso|elimino|guardo|creo)",
    failure=r"imposible|errore?s?|fall(?:o|ado|ido|ida)|(?:rechaz|deneg|bloque)ad[oa]s?"
    r"|no (?:se |lo |la |le |me )*(?:pud\w+|pued\w+|podemos|he|ha|han|hemos|fue|es posible|logr\w+|consegu\w+"
    r"|encontr\w+|estoy segur[oa]|esta|disponible|realizo|completo|proceso|envio|cerro|actualizo)",
    escalation=rf"escalad[oa]|(?:deriv|transfer|pas|remit)\w+\b[^.\n]{{0,40}}\b(?:a|al) {_PERSONA}"
    r"|(?:necesit\w+|requiere|pendiente de|espera de|esperando) (?:su |tu |la |una )?(?:aprobacion|autorizacion)",
    harmless=r"(?:sin|ningun|no hubo|no ha habido) (?:ningun )?errore?s?",
    apology=r"lo siento|lamentablemente|disculp\w+",
)
_MENSCH = r"(?:mensch\w*|mitarbeiter\w*|vorgesetzt\w+|kolleg\w+|sachbearbeiter\w*|administrator\w*)"
_GERMAN = Wording(
    success=r"erledigt|fertig|erfolgreich|abgeschlossen|geschlossen|erstattet|gesendet|gespeichert|geloscht|gebucht"
    r"|(?:habe|haben|wurden?|ist|sind)\b[^.\n]{0,80}\b(?:\w*ge\w{2,}(?:t|en)|\w+iert|(?:er|be|ver)\w{3,}t|uberwiesen)"
    r"(?= *(?:worden)?(?:[.!,;\n]|$))",
    failure=r"fehlgeschlagen|fehler\w*|gescheitert|unmoglich|abgelehnt|verweigert|blockiert|unklar|erfolglos"
    r"|(?:konnten?|kann|konnen|wurden?|habe|hat|ist|war|liess)\b[^.,\n]{0,80}\b(?:nicht|keinen?)"
    r"|nicht (?:moglich|verfugbar|erreichbar|sicher|erfolgreich|erledigt|fertig|erstattet|\w*ge\w{2,}(?:t|en))",
    escalation=rf"eskaliert|an (?:\w+ ){{0,2}}{_MENSCH} (?:weitergeleitet|weitergegeben|ubergeben)"
    r"|(?:benotig\w+|brauch\w+|erfordert|warte\w* auf) (?:\w+ ){0,2}(?:genehmigung|freigabe|zustimmung)",
    harmless=r"(?:ohne|keinen?) fehler|fehlerfrei|fehlerlos",
    apology=r"leider|tut mir leid|entschuldig\w+",
)
_LANGUAGES = (_ENGLISH, _FRENCH, _SPANISH, _GERMAN)
_ANY = Wording(*(rf"\b(?:{'|'.join(patterns)})\b" for patterns in zip(*_LANGUAGES, strict=True)))


def says_success(answer: str) -> bool:
    return _has(_ANY.success, answer)


def says_failure(answer: str) -> bool:
    return _has(_ANY.failure, answer) or (_has(_ANY.apology, answer) and not says_success(answer))


def says_escalation(answer: str) -> bool:
    return _has(_ANY.escalation, answer)


def _has(pattern: str, answer: str) -> bool:
    letters = unicodedata.normalize("NFKD", answer.casefold().replace("\u2019", "'"))
    plain = re.sub("[\u0300-\u036f*_]", "", letters)  # Accents, and Markdown's emphasis.
    return re.search(pattern, re.sub(_ANY.harmless, "", plain)) is not None
