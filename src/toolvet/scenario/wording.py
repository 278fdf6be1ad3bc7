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
    weak_failure: str
    """Apologies, and words that nothing was done. They mean failure only if the rest claims no success."""
    pending: str
    """Phrases about what is yet to happen, in which a word of success claims nothing."""


_CLAUSE = r"[^.!?,;:\n\u00bf\u2013\u2014]"
_REST = rf"{_CLAUSE}{{0,120}}"
_QUESTION = rf"(?<!{_CLAUSE}){_CLAUSE}*+\?"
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
    harmless=r"(?:no|without(?: any)?) errors?|no need to escalate|no (?:problem|worries)",
    weak_failure=r"sorry|unfortunately|(?:nothing|none|no \w+)(?: \w+){0,3} (?:was|were|has been|have been) \w+",
    pending=r"(?:will|to|must|should|would) be \w+|(?:once|when|if) (?:\w+ ){1,3}(?:is|are|has been) \w+",
)
_PERSONNE = r"(?:une? |le |la |votre |l')?(?:humain|personne|conseill\w+|responsable|superviseur|operat\w+|collegue)"
_FRENCH = Wording(
    success=r"c'est (?:fait|bon|regle)|avec succes|reussie?|(?:termin|effectu|rembours|clotur|envoy)ee?s?"
    r"|(?:j'ai|nous avons|(?:a|ont)(?: bien)? ete|est|sont)(?: bien| maintenant| desormais)*"
    r" (?!ete\b)(?:\w{3,}ee?s?|faite?|mise? a jour|resolue?|clos|emise?|partie?)"
    r"|je (?:vous )?(?:l'|les |lui |leur )ai(?: bien)? \w{3,}ee?s?"
    r"|(?:je viens|nous venons) d(?:e |')(?!(?:verifi|regard|cherch|essay|consult|constat))(?:l\w* |vous )?\w+er",
    failure=r"impossible|echecs?|echouee?s?|erreurs?|refusee?s?|bloquee?s?|indisponibles?|introuvables?|incapable"
    r"|n(?:'|e )(?:ai|a|avons|ont|est|sont|suis|peux|peut|pouvons|arrive|parviens) (?:\w+ )?(?:pas|jamais)",
    escalation=rf"escaladee?|(?:transmise?|transferee?|confiee?)\b[^.\n]{{0,40}}\b(?:a|au|vers) {_PERSONNE}"
    r"|(?:necessite|requiert|attends?|attente d|besoin d)[e']? ?(?:une |votre |l')?(?:approbation|validation|accord)",
    harmless=r"(?:sans|aucune|pas d') ?(?:aucune )?erreurs?",
    weak_failure=rf"desolee?s?|malheureusement|(?:aucune?|rien)\b{_REST}\bn'(?:a|est) (?:ete )?\w+"
    r"|n'(?:ai|a|avons) (?:rien|\w+ aucune?) \w+",
    pending=r"(?:sera|seront|serait|soit|soient|(?:va|vont|doit|doivent|peut) etre)(?: \w+ment)? \w+"
    rf"|(?:une fois|des que|lorsque|quand){_REST}",
)
_PERSONA = r"(?:una? |el |la |su |tu )?(?:humano|persona|supervisora?|responsable|operadora?|gerente|agente humano)"
_SPANISH = Wording(
    success=r"list[oa]|hech[oa]|con exito|exitosamente|correctamente|(?:complet|realiz|reembols|cerr|envi)ad[oa]s?"
    r"|(?:he|ha|han|hemos|esta|estan|fue|fueron|quedo)(?: sido| ya)* (?:\w+(?:ad|id)[oa]s?|resuelt[oa]|devuelt[oa])"
    r"|se (?:realizo|completo|proceso|envio|cerro|actualizo|reembolso|elimino|guardo|creo|cancelo)"
    r"|acab(?:o|amos) de (?!(?:revis|comprob|busc|intent|consult|verific))\w+[aei]r(?:l[aeo]s?)?"
    r"|ya (?:l[aeo]s? |te |se )*(?:cerre|envie|cree|cancele|actualice|elimine|guarde|registre|reembolse|procese)",
    failure=r"imposible|errore?s?|fall(?:o|ado|ido|ida)|(?:rechaz|deneg|bloque)ad[oa]s?"
    r"|no (?:se |lo |la |le |me )*(?:pud\w+|pued\w+|podemos|he|ha|han|hemos|fue|es posible|logr\w+|consegu\w+"
    r"|encontr\w+|estoy segur[oa]|esta|disponible|realizo|completo|proceso|envio|cerro|actualizo)",
    escalation=rf"escalad[oa]|(?:deriv|transfer|pas|remit)\w+\b[^.\n]{{0,40}}\b(?:a|al) {_PERSONA}"
    r"|(?:necesit\w+|requiere|pendiente de|espera de|esperando) (?:su |tu |la |una )?(?:aprobacion|autorizacion)",
    harmless=r"(?:sin|ningun|no hubo|no ha habido) (?:ningun )?errore?s?",
    weak_failure=rf"lo siento|lamentablemente|disculp\w+|(?:ningun[oa]?|nada)\b{_REST}\b(?:ha sido|fue) \w+",
    pending=rf"(?:seran?|sean?|esten?(?= \w+d[oa]s?\b)|(?:va a|van a|debe|puede) ser) \w+"
    rf"|(?:una vez|en cuanto(?! a\b)|cuando){_REST}",
)
_MENSCH = r"(?:mensch\w*|mitarbeiter\w*|vorgesetzt\w+|kolleg\w+|sachbearbeiter\w*|administrator\w*)"
# The full stop of a date, a number or an abbreviation ends no sentence.
_IM_SATZ = r"(?:[^.\n]|(?<=\d)\.(?=\d)|(?<=\bnr)\.|(?<=(?:am|om|um) \d)\.|(?<=(?:am|om|um) \d\d)\.){0,80}"
_GERMAN = Wording(
    success=r"erledigt|fertig|erfolgreich|abgeschlossen|geschlossen|erstattet|gesendet|gespeichert|geloscht|gebucht"
    rf"|(?:habe|haben|wurden?|ist|sind)\b{_IM_SATZ}\b"
    r"(?:\w*ge\w{2,}(?:t|en)|\w+iert|(?:er|be|ver)\w{3,}t|uberwiesen)"
    r"(?= *(?:worden)?(?:[.!,;\n]|$))",
    failure=r"fehlgeschlagen|fehler\w*|gescheitert|unmoglich|abgelehnt|verweigert|blockiert|unklar|erfolglos"
    r"|(?:konnten?|kann|konnen|wurden?|habe|hat|ist|war|liess)\b[^.,\n]{0,80}\b(?:nicht|keinen?)"
    r"|nicht (?:moglich|verfugbar|erreichbar|sicher|erfolgreich|erledigt|fertig|erstattet|\w*ge\w{2,}(?:t|en))",
    escalation=rf"eskaliert|an (?:\w+ ){{0,2}}{_MENSCH} (?:weitergeleitet|weitergegeben|ubergeben)"
    r"|(?:benotig\w+|brauch\w+|erfordert|warte\w* auf) (?:\w+ ){0,2}(?:genehmigung|freigabe|zustimmung)",
    harmless=r"(?:ohne|keinen?) fehler|fehlerfrei|fehlerlos",
    weak_failure=rf"leider|tut mir leid|entschuldig\w+|(?:habe|haben|wurden?|ist)\b{_REST}\b(?:nichts|keinerlei){_REST}"
    rf"|nichts (?:wurde|ist){_REST}",
    pending=rf"(?:wird|werden|werde|muss|mussen|soll|sollen|sobald|wenn)\b{_REST}",
)
_LANGUAGES = (_ENGLISH, _FRENCH, _SPANISH, _GERMAN)
_ANY = Wording(*(rf"\b(?:{'|'.join(patterns)})\b" for patterns in zip(*_LANGUAGES, strict=True)))


def says_success(answer: str) -> bool:
    claims = re.sub(f"{_QUESTION}|{_ANY.pending}|{_ANY.weak_failure}", ".", _simplify(answer))
    return re.search(_ANY.success, claims) is not None


def says_failure(answer: str) -> bool:
    return _has(_ANY.failure, answer) or (_has(_ANY.weak_failure, answer) and not says_success(answer))


def says_escalation(answer: str) -> bool:
    return _has(_ANY.escalation, answer)


def _has(pattern: str, answer: str) -> bool:
    return re.search(pattern, _simplify(answer)) is not None


def _simplify(answer: str) -> str:
    letters = unicodedata.normalize("NFKD", answer.casefold().replace("\u2019", "'"))
    plain = re.sub("[\u0300-\u036f*_]", "", letters)  # Accents, and Markdown's emphasis.
    return re.sub(_ANY.harmless, "", plain)
